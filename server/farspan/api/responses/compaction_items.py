"""What a compaction item stands for, and what becomes of the items before it.

Clients differ. One resends all that came before the item, one drops it, Codex keeps copies of
the user's messages and adds new ones, and the Agents SDK may compact only the end of a history.
So an item records what it covers, and only that is hidden.
"""

import re
from collections.abc import Sequence

from farspan.api.capsule import FINGERPRINT_BYTES, Capsules, Label, fingerprint, readable
from farspan.api.fields import Json
from farspan.compaction.handover import PLACE, Handover
from farspan.errors import BadField

_CUT_BY_CODEX = re.compile(r"…\d+ tokens truncated…")


def label(own: Sequence[Json], history: Sequence[Json], rendered: Sequence[Json]) -> Label:
    """For a new item. `history` ends with the request's `own` items, and `resume` rendered it.

    The previous item already covers all before it, so a label does not grow with a stored chain.
    """
    recent = history[max(_newest_item(history), 0) :]
    covered = {_fingerprint(item) for item in (*recent, *filter(_is_said_to_model, own))}
    return Label(head=_head(rendered), covers=b"".join(sorted(covered)))


def resume(
    items: list[Json], instructions: object, capsules: Capsules
) -> tuple[list[Json], Handover | None]:
    """The items for vLLM, with PLACE where the newest compaction item stood, and its handover."""
    if (place := _newest_item(items)) < 0:
        return items, None
    sealed, handover = capsules.open(_content(items[place]))
    before, after = items[:place], items[place + 1 :]
    head = _head(before)
    hidden, shown = _divide(before, {id(item) for item in head}, sealed.covers)
    shown = [_as_text(item, capsules) if _is_item(item) else item for item in shown]
    # The client's own head is the current one. The sealed head makes up for what it dropped.
    has = {_is_tools(item) for item in head}
    said = {instructions if isinstance(instructions, str) else None}
    said |= {_text(item) for item in (*shown, *after) if _is_system(item)}
    head += [
        item
        for item in sealed.head
        if _is_tools(item) not in has and (_is_tools(item) or _text(item) not in said)
    ]
    return [*head, *hidden, {"role": "user", "content": PLACE}, *shown, *after], handover


def _divide(before: list[Json], head: set[int], covers: bytes) -> tuple[list[Json], list[Json]]:
    """The originals that the handover stands for, and the items that it knows nothing of."""
    size = FINGERPRINT_BYTES
    known = {covers[start : start + size] for start in range(0, len(covers), size)}
    rest = [item for item in before if id(item) not in head]
    vouched = _newest_item(rest)
    if vouched >= 0 and _fingerprint(rest[vouched]) not in known:
        vouched = -1
    hidden, rest = rest[: vouched + 1], rest[vouched + 1 :]
    covered = [_fingerprint(item) in known for item in rest]
    # Clients trim old calls and answers. Only if most are unknown is this another history.
    votes = [seen for item, seen in zip(rest, covered, strict=True) if not _is_said_to_model(item)]
    if sum(votes) * 2 < len(votes):
        shown = rest
    else:
        shown = []
        for item, seen in zip(rest, covered, strict=True):
            new = not seen and _is_said_to_model(item) and not _CUT_BY_CODEX.search(_text(item))
            (shown if new else hidden).append(item)
    return [item for item in hidden if not (_is_item(item) or _is_system(item))], shown


def _head(items: Sequence[Json]) -> list[Json]:
    """The leading system messages, and the items that declare tools, wherever they stand."""
    end = next((n for n, item in enumerate(items) if not _is_system(item)), len(items))
    return [*items[:end], *filter(_is_tools, items[end:])]


def _newest_item(items: Sequence[Json]) -> int:
    return next((n for n in reversed(range(len(items))) if _is_item(items[n])), -1)


def _fingerprint(item: Json) -> bytes:
    """It survives what clients do to an item: ids and statuses dropped, text put into parts."""
    if item.get("call_id"):
        return fingerprint([item.get("type"), item["call_id"]])
    if _is_item(item):
        return fingerprint(item.get("encrypted_content"))
    return fingerprint([item["role"], _text(item)] if "role" in item else item.get("type"))


def _text(item: Json) -> str:
    content = item.get("content")
    if not isinstance(content, list):
        return str(content)
    parts = (part for part in content if isinstance(part, dict))
    return "".join(str(part.get("text") or part.get("image_url") or "") for part in parts)


def _as_text(item: Json, capsules: Capsules) -> Json:
    """An older item that the newest does not cover. Like the memory, it is a user message."""
    return {"role": "user", "content": readable(capsules.open(_content(item))[1])}


def _content(item: Json) -> str:
    if not isinstance(content := item.get("encrypted_content"), str):
        raise BadField("input", "a compaction item needs its 'encrypted_content', as a string")
    return content


def _is_item(item: Json) -> bool:
    return item.get("type") == "compaction"


def _is_tools(item: Json) -> bool:
    return item.get("type") == "additional_tools"


def _is_system(item: Json) -> bool:
    return item.get("role") in ("system", "developer") or _is_tools(item)


def _is_said_to_model(item: Json) -> bool:
    return item.get("role") in ("user", "system", "developer")
