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
from farspan.engine import lifetime
from farspan.engine.frontend import seam
from farspan.engine.frontend.attention import start as attention
from farspan.engine.frontend.client import ClientWrapper
from farspan.engine.frontend.metering import Meter
from farspan.engine.frontend.retention import wire_models
from farspan.engine.frontend.scraping import EngineCounts
from farspan.engine.patch_check import check_patches
from farspan.errors import RequestError
from farspan.metrics import Metrics
from farspan.settings import process_settings


class FarspanPlugin:
    name = "farspan_api"
    required_tasks = None

    def attach_router(self, app: FastAPI) -> None:
        check_patches("frontend")
        retention.add_routes(app)
        routes.attach(app)
        planning.add_routes(app)
        dashboard.add_routes(app)
        app.include_router(usage.router)

        @app.exception_handler(RequestError)
        async def refuse(request: Request, error: RequestError) -> Response:
            return refusal(error, request.scope)

    async def init_state(self, engine_client: Any, state: State, args: Namespace) -> None:
        settings, metrics = process_settings(), Metrics()
        sparse = await attention.attach(engine_client, settings, metrics) == "sparse"
        lifetime.attention_ready.set()
        state.farspan_sparse = sparse
        await planning.attach(state, engine_client)
        tokens = seam.attach(state, engine_client, settings, metrics)
        wire_models.report_chat_cache_writes()
        state.farspan_services = Services.start(state, settings)
        state.farspan_access = Access(settings.keys, args.api_key or [envs.VLLM_API_KEY])
        state.farspan_meter = meter = Meter(engine_client, settings, metrics)
        kv_mark = f"sparse {settings.sparse_threshold}" if sparse else ""
        ClientWrapper(engine_client, meter, metrics, tokens, kv_mark).install()
        state.farspan_counts = EngineCounts(engine_client, metrics, sparse=sparse)
