"""The planner's page and routes by themselves, for `farspan plan --web`."""

import socket
import sys
from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

import uvicorn
from fastapi import FastAPI, Request, Response
from starlette.middleware.trustedhost import TrustedHostMiddleware
from starlette.responses import JSONResponse, RedirectResponse

from farspan.errors import FarspanError, RequestError
from farspan.planning import Gpu, Options, open_counter
from farspan.planning.models.sources import open_checkpoint
from farspan.web import pages, plan_routes
from farspan.web.plan_service import PlanService

_HOST = "127.0.0.1"


def create_app(model: str | None, form: Mapping[str, Any], gpus: Sequence[Gpu]) -> FastAPI:
    """The page starts with `model`, and with the values in `form`."""
    Options(**form)
    own = open_checkpoint(model) if model else None
    app = FastAPI(title="farspan plan", docs_url=None, redoc_url=None)  # those two use a CDN
    app.state.farspan_plan_service = PlanService(
        gpus, own, partial(open_counter, model or ""), form=form
    )
    app.add_middleware(TrustedHostMiddleware, allowed_hosts=[_HOST, "localhost"])
    app.include_router(plan_routes.router)
    app.include_router(pages.router)
    app.add_api_route("/", lambda: RedirectResponse("plan"), include_in_schema=False)

    @app.exception_handler(RequestError)
    async def refuse(request: Request, error: RequestError) -> Response:
        return JSONResponse({"error": {"message": str(error), "code": error.code}}, error.status)

    return app


def serve_page(model: str | None, form: Mapping[str, Any], gpus: Sequence[Gpu], port: int) -> None:
    app = create_app(model, form, gpus)
    try:
        listener = socket.create_server((_HOST, port))
    except (OSError, OverflowError) as error:
        raise FarspanError(f"cannot listen on port {port} ({error}): give another --port") from None
    print(f"The planner is at http://{_HOST}:{listener.getsockname()[1]}/plan", file=sys.stderr)
    uvicorn.Server(uvicorn.Config(app, log_level="warning")).run([listener])
