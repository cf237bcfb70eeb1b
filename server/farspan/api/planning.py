"""Joins the planner's routes and page to the server, which then plans from its own pool."""

from functools import partial
from typing import Any

from fastapi import FastAPI
from starlette.datastructures import State

from farspan.engine.frontend.served import read_counter, read_served
from farspan.planning.gpus import gpu_table
from farspan.web import pages, plan_routes
from farspan.web.plan_service import PlanService


def add_routes(app: FastAPI) -> None:
    app.include_router(plan_routes.router)
    app.include_router(pages.router)


async def attach(state: State, engine_client: Any) -> None:
    served = read_served(engine_client)
    counter = partial(read_counter, engine_client)
    state.farspan_plan_service = PlanService(gpu_table(), served.checkpoint, counter, served=served)
