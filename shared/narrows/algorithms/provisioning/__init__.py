"""How many instances each box gets, and on which hosts, after Hochreiner's VISP.

Keep one policy for as long as its boxes run. Call `decide` at a steady pace, and carry out the
actions in their order. See docs/provisioning.md.

>>> policy = ThresholdPolicy()
>>> box = Box("score", queued=0, queue_limit=150, cpu=0.0, most=4)
>>> policy.decide(0.0, [box], [], [Host("local", Size(cpu=2))]).actions
(Lease(host='local'), Start(box='score', host='local'))
"""

from narrows.algorithms.provisioning.billing_unit import BillingUnitPolicy
from narrows.algorithms.provisioning.demand import Thresholds
from narrows.algorithms.provisioning.policy import Policy
from narrows.algorithms.provisioning.terms import (
    Action,
    Box,
    Decision,
    Host,
    Instance,
    Lease,
    Migrate,
    Release,
    Size,
    Start,
    Stop,
)
from narrows.algorithms.provisioning.threshold import ThresholdPolicy

__all__ = [
    "Action",
    "BillingUnitPolicy",
    "Box",
    "Decision",
    "Host",
    "Instance",
    "Lease",
    "Migrate",
    "Policy",
    "Release",
    "Size",
    "Start",
    "Stop",
    "ThresholdPolicy",
    "Thresholds",
]
