"""Seeded rows, and the queries that go with them."""

from narrows_loadgen.traffic.workloads.base import Workload
from narrows_loadgen.traffic.workloads.factory import FACTORY
from narrows_loadgen.traffic.workloads.flows import FLOWS

__all__ = ["WORKLOADS", "Workload"]

WORKLOADS = {"factory": FACTORY, "flows": FLOWS}
