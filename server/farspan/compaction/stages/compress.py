"""The compress stage: an oversized message is cut down to a budget."""

from farspan.compaction.budget import level
from farspan.compaction.messages import Form, Message, Wire, arguments_of, as_text, with_arguments
from farspan.compaction.stages.clear import shrink_call, stub, without_hidden
from farspan.compaction.stages.lines import compress
from farspan.compaction.stages.prose import thinned
from farspan.compaction.token_counts import TokenCounts

_STUB_TOKENS = 80


def compressed(message: Message, budget: int, counts: TokenCounts, *, keep_media: bool) -> Message:
    """Share the budget between the text and the calls. Media that is kept comes on top."""
    costs = [counts.text(message.text), *map(counts.call, message.calls)]
    cap = level(costs, budget)
    if counts.scorers.weigh:
        text = thinned(message.text, cap, counts.text, counts.scorers.weigh)
    else:
        text = compress(message.text, cap, counts.text)
    text = without_hidden(message, text, keep_media=keep_media)
    calls = [_compressed_call(call, cap, counts) for call in message.calls]
    return message.rewritten(Form.COMPRESSED, text, message.media if keep_media else [], calls)


def _compressed_call(call: Wire, budget: int, counts: TokenCounts) -> Wire:
    if counts.call(call) <= budget:
        return call
    arguments = arguments_of(call)
    # Inside JSON a text takes more tokens than it does alone: each newline and quote is escaped.
    cap = level([counts.text(as_text(value)) for value in arguments.values()], budget * 3 // 4)
    short = shrink_call(call, lambda value: compress(value, cap, counts.text))
    if counts.call(short) <= budget * 2 + _STUB_TOKENS:
        return short
    return with_arguments(call, {"arguments": stub("arguments", as_text(arguments))})
