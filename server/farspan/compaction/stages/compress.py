"""The compress stage: an oversized result is cut down to a budget."""

from farspan.compaction.messages import Form, Message
from farspan.compaction.stages.clear import without_hidden
from farspan.compaction.stages.lines import compress
from farspan.compaction.stages.prose import thinned
from farspan.compaction.token_counts import TokenCounts


def compressed(message: Message, budget: int, counts: TokenCounts, *, keep_media: bool) -> Message:
    """Never for an assistant's message. Media that is kept comes on top of the budget."""
    if counts.scorers.weigh:
        text = thinned(message.text, budget, counts.text, counts.scorers.weigh)
    else:
        text = compress(message.text, budget, counts.text)
    text = without_hidden(message, text, keep_media=keep_media)
    return message.rewritten(Form.COMPRESSED, text, message.media if keep_media else [], [])
