"""For load balancers and process managers. These take no key."""

import asyncio
from typing import Literal

from fastapi import APIRouter, Request
from sqlmodel import select

from app.api.common.access import Rt
from app.api.common.schemas import Output
from app.services.problems import Problem

router = APIRouter(tags=["Probes"])

_DATABASE_SECONDS = 3


class Probe(Output):
    status: Literal["ok"] = "ok"


@router.get("/healthz")
async def check_alive() -> Probe:
    """The process lives."""
    return Probe()


@router.get("/readyz")
async def check_ready(rt: Rt, request: Request) -> Probe:
    """The database answers, no disk is full and, in a process that runs syncs, the scheduler works."""
    if full := await rt.disks.full():
        raise Problem(503, "disk_full", f"The disk of {full} is full.", headers={"Retry-After": "60"})
    async with asyncio.timeout(_DATABASE_SECONDS), rt.db.session() as session:
        await session.exec(select(1))
    timetable = request.app.state.timetable
    if timetable is not None and (problem := timetable.problem()):
        raise Problem(503, "scheduler_stalled", problem)
    return Probe()
