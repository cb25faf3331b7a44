"""Puts the postgres service together. It stores nothing."""

from contextlib import nullcontext

from fastapi import APIRouter

from narrows.runtime.service import Context, Service
from narrows_postgres.metrics import Metrics


def create(context: Context) -> Service:
    metrics, address = Metrics(context.metrics), context.settings.postgres_address
    if address is None:
        return Service(APIRouter(), nullcontext)
    # Imported when used, which spares a small box's memory.
    from narrows_postgres.server import Server

    return Service(APIRouter(), Server(context, address, metrics).running)
