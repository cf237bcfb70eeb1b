"""The planner's HTTP routes."""

import asyncio
import json
from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict
from typing import Any

from fastapi import APIRouter, Request, Response

from farspan.errors import RequestTooLarge
from farspan.planning import Plan, PlanError
from farspan.planning.memory.kv_formats import KV_DTYPES
from farspan.planning.quantities import SUFFIXES
from farspan.planning.report import tables
from farspan.web.plan_service import PlanService, Question

_MAX_BODY_BYTES = 64 << 20
_WORKERS = ThreadPoolExecutor(4, "farspan-plan")
"""The planner has its own threads, so that a slow hub delays no chat request."""

router = APIRouter(prefix="/v1/plan", tags=["planning"])
_BODY = {
    "content": {
        "application/json": {"schema": {"type": "object", "description": "See docs/planning.md"}}
    }
}


@router.get("", response_model=Plan)
async def plan_from_query(request: Request) -> Response:
    """A plan, with the fields of the question in the query."""
    return await _reply(request, json.dumps(dict(request.query_params)).encode(), shown=False)


@router.post("", response_model=Plan, openapi_extra={"requestBody": _BODY})
async def plan_from_body(request: Request, shown: bool = False) -> Response:
    """A plan. With `shown`, it also has the summary and the tables that the terminal prints."""
    body = bytearray()
    async for chunk in request.stream():
        body += chunk
        if len(body) > _MAX_BODY_BYTES:
            raise RequestTooLarge(
                f"the request body is over the limit of {_MAX_BODY_BYTES >> 20} MiB"
            )
    return await _reply(request, bytes(body) or b"{}", shown)


@router.get("/choices")
async def choices(request: Request) -> dict[str, Any]:
    """The GPU table, the KV dtypes, and the model that is planned when none is named."""
    service: PlanService = request.app.state.farspan_plan_service
    return {
        "gpus": [gpu.model_dump() for gpu in service.gpus],
        "kv_dtypes": KV_DTYPES,
        "model": service.own and service.own.name,
        "live": service.served is not None,
        "form": service.form,
        "suffixes": SUFFIXES,
    }


async def _reply(request: Request, body: bytes, shown: bool) -> Response:
    service, loop = request.app.state.farspan_plan_service, asyncio.get_running_loop()
    text = await loop.run_in_executor(_WORKERS, _answer, service, body, shown)
    return Response(text, media_type="application/json")


def _answer(service: PlanService, body: bytes, shown: bool) -> str:
    try:
        fields = json.loads(body)
        json.dumps(fields, ensure_ascii=False).encode()  # refuses a lone surrogate
    except (ValueError, RecursionError) as error:
        raise PlanError(f"the request body is not valid JSON: {error}") from None
    if not isinstance(fields, dict):
        raise PlanError("the request body must be a JSON object")
    plan = service.answer(Question(**fields))
    view = {"summary": tables.summary(plan), "tables": list(map(asdict, tables.tables(plan)))}
    return json.dumps(asdict(plan) | (view if shown else {}))
