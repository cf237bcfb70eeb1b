"""The clear stage: what an old turn no longer needs becomes a one-line stub."""

from collections.abc import Callable

from farspan.compaction.messages import (
    Form,
    Message,
    Voice,
    Wire,
    arguments_of,
    as_text,
    with_arguments,
)

_SHORT = 200
"""Text of this many characters costs little more than its stub."""


def cleared(message: Message) -> Message:
    """The message without reasoning, tool output, media or large call arguments."""
    text = message.text
    if message.voice is Voice.TOOL and len(text) > _SHORT:
        text = stub("tool output", text)
    elif message.voice is Voice.ASSISTANT:
        thought, closed, answer = text.partition("</think>")
        if closed and thought.lstrip().startswith("<think>"):
            text = f"{stub('reasoning', thought)}\n{answer.lstrip()}".rstrip()
    text = without_hidden(message, text, keep_media=False)
    calls = [shrink_call(call, lambda value: stub("argument", value)) for call in message.calls]
    if text == message.text and calls == message.calls:
        return message
    return message.rewritten(Form.CLEARED, text, [], calls)


def without_hidden(message: Message, text: str, *, keep_media: bool) -> str:
    """`text`, led by stubs for the reasoning and the media that a rewritten message loses."""
    stubs = [stub("reasoning", message.reasoning)] if message.reasoning else []
    if not keep_media:
        kinds = (str(part.get("type", "media")) for part in message.media)
        names = (kind.removeprefix("input_").removesuffix("_url") for kind in kinds)
        stubs += [f"[farspan cleared: {name}]" for name in names]
    return "\n".join([*stubs, text]).rstrip("\n") if stubs else text


def stub(what: str, text: str) -> str:
    lines = text.count("\n") + 1
    size = f"{lines:,} lines" if lines > 1 else f"{len(text):,} characters"
    return f"[farspan cleared: {what}, {size}]"


def shrink_call(call: Wire, shrink: Callable[[str], str]) -> Wire:
    """Shrink each large argument. The arguments stay a JSON object, as templates demand."""
    arguments = arguments_of(call)
    large = {key: text for key, value in arguments.items() if len(text := as_text(value)) > _SHORT}
    if not large:
        return call
    return with_arguments(call, arguments | {key: shrink(text) for key, text in large.items()})
