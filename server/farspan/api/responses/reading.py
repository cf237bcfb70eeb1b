"""From a Responses request, and the stored turns before it, to a request that vLLM takes."""

import sys
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import msgspec
from pydantic import Field, PositiveInt

from farspan.api.capsule import Capsules
from farspan.api.fields import Json, Strict
from farspan.api.responses import compaction_items
from farspan.compaction.handover import Demand, Handover
from farspan.errors import BadField
from farspan.store.responses import Turn

_TRIGGER = "compaction_trigger"


class _Compaction(Strict):
    type: Literal["compaction"]
    compact_threshold: PositiveInt | None = None


class Options(Strict):
    """The fields that farspan reads in vLLM's place."""

    context_management: list[_Compaction] = Field(default=[], max_length=1)
    previous_response_id: str | None = None
    store: bool | None = None


@dataclass(frozen=True)
class Reading:
    fields: Json
    """The request for vLLM."""
    own: list[Json]
    """The items that came with this request, less the trigger."""
    history: list[Json]
    """The stored items, and then those."""
    resumed: Handover | None
    demand: Demand | None
    demanded_by: str


def read(body: Json, options: Options, earlier: Sequence[Turn], capsules: Capsules) -> Reading:
    own = _input(body, may_be_absent=bool(earlier))
    triggered = bool(own) and own[-1].get("type") == _TRIGGER
    own = own[:-1] if triggered else own
    if any(item.get("type") == _TRIGGER for item in own):
        raise BadField("input", f"a '{_TRIGGER}' must be the last input item, and the only one")
    history = [*stored_items(earlier), *own]
    if history and (triggered or not own) and history[-1].get("status") == "incomplete":
        history[-1] = history[-1] | {"status": "completed"}  # vLLM would take it for a prefill
    items, resumed = compaction_items.resume(history, body.get("instructions"), capsules)

    demand = None
    if triggered:
        if all(item.get("role") in ("system", "developer") for item in history):
            raise BadField("input", "there is nothing to compact: the input has no conversation")
        demand = Demand(answer=False)
    elif options.context_management:
        demand = Demand(above=options.context_management[0].compact_threshold or sys.maxsize)

    fields = {k: v for k, v in body.items() if v is not None and k not in Options.model_fields}
    if earlier or not isinstance(body.get("input"), str):
        fields["input"] = items
    asker = "context_management" if demand and demand.answer else "input"
    return Reading(fields | {"store": False}, own, history, resumed, demand, asker)


def as_compaction(body: Json, earlier: Sequence[Turn]) -> Json:
    """The request with a trigger that a call to `/v1/responses/compact` comes to."""
    # The summary extends the cached prompt only if it is rendered with the same of these.
    last = msgspec.json.decode(earlier[-1].reply or b"{}") if earlier else {}
    frame = {name: last.get(name) for name in ("instructions", "tools", "reasoning")}
    given = {name: value for name, value in body.items() if value is not None}
    given.pop("service_tier", None)  # vLLM knows fewer tiers than this route does
    items = [*_input(body, may_be_absent=True), {"type": _TRIGGER}]
    return frame | given | {"input": items, "stream": False}


def stored_items(turns: Sequence[Turn]) -> list[Json]:
    parts = (part for turn in turns for part in (turn.input, turn.output))
    return [item for part in parts for item in msgspec.json.decode(part)]


def _input(body: Json, *, may_be_absent: bool) -> list[Json]:
    given = body.get("input")
    if isinstance(given, str):
        return [{"role": "user", "content": given}]
    if given is None and may_be_absent:
        return []
    if not isinstance(given, list) or not all(isinstance(item, dict) for item in given):
        raise BadField("input", "'input' must be a string, or a list of objects")
    return given
