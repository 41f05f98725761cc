"""Wires the API, the scheduler and the database into one process."""

from fastapi import FastAPI
from starlette.middleware.cors import CORSMiddleware

from app.api.openapi import build_api
from app.runtime import Runtime


def create_app(rt: Runtime) -> FastAPI:
    app = build_api()
    app.state.rt = rt
    app.state.timetable = None
    if rt.settings.cors_origins:
        app.add_middleware(
            CORSMiddleware,
            allow_origins=rt.settings.cors_origins,
            allow_methods=["*"],
            allow_headers=["*"],
            expose_headers=["ETag", "Retry-After", "X-Request-Id"],
        )
    return app
