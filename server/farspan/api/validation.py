"""Validates conversations off the event loop, where vLLM would stall every other request."""

import asyncio
from collections.abc import Callable, Coroutine
from types import UnionType
from typing import Annotated, Any, get_args

from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.routing import APIRoute
from pydantic import BaseModel, ConfigDict, FailFast, ValidationError, create_model
from typing_extensions import TypeAliasType
from vllm.renderers.chat_utils import ChatCompletionMessageParam

from farspan import exchange
from farspan.errors import RequestError
from farspan.settings import complaint

_PATHS = "/v1/chat/completions", "/v1/responses", "/v1/messages", "/v1/messages/count_tokens"
_OTHER_PATHS = "/tokenize", "/invocations", "/v1/chat/completions/batch"
_MOST_FAULTS = 10_000


class _Messages(BaseModel):
    model_config = ConfigDict(extra="allow", arbitrary_types_allowed=True)

    messages: Annotated[list[ChatCompletionMessageParam], FailFast()]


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
        model = _failing_fast(self.dependant.body_params[0].field_info.annotation)

        async def handle(request: Request) -> Response:
            if (now := exchange.current.get()) and isinstance(now.body, dict):
                # FastAPI takes this for the parsed body, and passes a model instance unchecked.
                request._json = await asyncio.to_thread(_validate, model, now.body)
            return await stock(request)

        return handle


async def check_messages(path: str, body: Any) -> None:
    """On the other routes that take messages, refuse bad ones before vLLM lists every fault."""
    messages = body.get("messages") if isinstance(body, dict) else None
    if path in _OTHER_PATHS and isinstance(messages, list):
        flat = [m for item in messages for m in (item if isinstance(item, list) else [item])]
        try:
            await asyncio.to_thread(_validate, _Messages, {"messages": flat})
        except RequestValidationError as error:
            raise RequestError(f"malformed message: {complaint(error.errors()[0])}") from None


def _failing_fast(model: Any) -> type[BaseModel]:
    """The model, stopping at a list's first bad item. Each would cost dozens of error records."""
    fields: dict[str, Any] = {}
    for name in ("messages", "tools"):
        if field := model.model_fields.get(name):
            optional = isinstance(field.annotation, UnionType)
            items = get_args(field.annotation)[0] if optional else field.annotation
            fast: Any = Annotated[items, FailFast()]
            fields[name] = TypeAliasType(name, fast) | None if optional else fast, field
    return create_model(model.__name__, __base__=model, **fields)


def _validate(model: type[BaseModel], body: dict[str, Any]) -> BaseModel:
    try:
        return model.model_validate(body)
    except ValidationError as error:
        if (count := error.error_count()) > _MOST_FAULTS:
            raise RequestError(f"the request breaks its schema in {count} places") from None
        faults = [
            {**fault, "loc": ("body", *fault["loc"])} for fault in error.errors(include_url=False)
        ]
        raise RequestValidationError(faults) from None
    except (AttributeError, LookupError) as error:  # vLLM's validators trust some shapes
        raise RequestError(f"malformed request: {type(error).__name__}: {error}") from error
