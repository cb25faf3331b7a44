"""Puts the controller service together."""

from contextlib import nullcontext

from fastapi import APIRouter

from narrows.runtime.service import Context, Service


def create(context: Context) -> Service:
    return Service(APIRouter(), nullcontext)
