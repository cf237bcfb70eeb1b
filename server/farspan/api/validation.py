"""Validates conversations off the event loop, where vLLM would stall every other request."""

import asyncio
from collections.abc import Callable, Coroutine
from typing import Any

from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.routing import APIRoute
from pydantic import BaseModel, ValidationError

from farspan import exchange
from farspan.errors import RequestError

_PATHS = "/v1/chat/completions", "/v1/responses", "/v1/messages", "/v1/messages/count_tokens"


def override_routes(app: FastAPI) -> None:
    """Register vLLM's own endpoints again, under a route class that validates in a thread."""
    for route in list(app.routes):
        if isinstance(route, APIRoute) and route.path in _PATHS:
            app.router.add_api_route(
                route.path,
                route.endpoint,
                methods=route.methods,
                dependencies=route.dependencies,
                responses=route.responses,
                response_model=route.response_model,
                openapi_extra=route.openapi_extra,
                route_class_override=_ThreadValidatedRoute,
            )


class _ThreadValidatedRoute(APIRoute):
    def get_route_handler(self) -> Callable[[Request], Coroutine[Any, Any, Response]]:
        stock = super().get_route_handler()
        model: Any = self.dependant.body_params[0].field_info.annotation

        async def handle(request: Request) -> Response:
            if (now := exchange.current.get()) and isinstance(now.body, dict):
                # FastAPI takes this for the parsed body, and passes a model instance unchecked.
                request._json = await asyncio.to_thread(_validate, model, now.body)
            return await stock(request)

        return handle


def _validate(model: type[BaseModel], body: dict[str, Any]) -> BaseModel:
    try:
        return model.model_validate(body)
    except ValidationError as error:
        faults = [
            {**fault, "loc": ("body", *fault["loc"])} for fault in error.errors(include_url=False)
        ]
        raise RequestValidationError(faults) from None
    except (AttributeError, LookupError) as error:  # vLLM's validators trust some shapes
        raise RequestError(f"malformed request: {type(error).__name__}: {error}") from error
