"""The endpoint plugin: joins farspan to vLLM's HTTP server."""

from argparse import Namespace
from typing import Any

from fastapi import FastAPI, Request, Response
from starlette.datastructures import State
from vllm import envs

from farspan.api import dashboard, planning, retention, routes, usage
from farspan.api.access import Access
from farspan.api.refusals import refusal
from farspan.api.services import Services
from farspan.engine.frontend import client, seam
from farspan.engine.frontend.attention import start as attention
from farspan.engine.frontend.metering import Meter
from farspan.engine.frontend.scraping import EngineCounts
from farspan.errors import RequestError
from farspan.metrics import Metrics
from farspan.settings import Settings


class FarspanPlugin:
    name = "farspan_api"
    required_tasks = None

    def attach_router(self, app: FastAPI) -> None:
        retention.add_routes(app)
        routes.attach(app)
        planning.add_routes(app)
        dashboard.add_routes(app)
        app.include_router(usage.router)

        @app.exception_handler(RequestError)
        async def refuse(request: Request, error: RequestError) -> Response:
            return refusal(error, request.scope)

    async def init_state(self, engine_client: Any, state: State, args: Namespace) -> None:
        settings, metrics = Settings(), Metrics()
        sparse = await attention.attach(engine_client, settings, metrics) == "sparse"
        await planning.attach(state, engine_client)
        seam.attach(state, engine_client, settings, metrics)
        state.farspan_services = Services.start(state, settings)
        client.salt_by_tenant(engine_client)
        client.keep_on_one_rank(engine_client)
        state.farspan_access = Access(settings.keys, args.api_key or [envs.VLLM_API_KEY])
        state.farspan_meter = Meter(engine_client, settings, metrics)
        client.check_and_time(engine_client, metrics)
        state.farspan_counts = EngineCounts(engine_client, metrics, sparse=sparse)
        await retention.attach(state, engine_client, metrics)
