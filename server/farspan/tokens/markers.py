"""Keeps turn markers in users' and tools' text from becoming control tokens.

Before the template runs, a seal goes inside each such marker. The tokenizer then cuts the prompt
at the seals and encodes the pieces apart. The model reads the very characters that were sent, as
ordinary tokens.
"""

import re
import secrets
from collections.abc import Iterable, Sequence
from typing import Any

from farspan.compaction.messages import Wire, arguments_of, text_key, with_arguments

SEAL = secrets.token_hex(16)
"""Letters and digits, which pass through any template filter. No client ever sees it."""


class Markers:
    def __init__(self, added_tokens: Iterable[Any], template: str | None) -> None:
        added = [token for token in added_tokens if token.content.strip()]
        special = {token.content for token in added if token.special}
        # Such as <tool_response>: not special to the tokenizer, yet structure to the model.
        tags = {token.content for token in added if not template or token.content in template}
        self._special = _pattern(special)
        self._all = _pattern(special | tags)
        self._openings = tuple({text[:n] for text in special | tags for n in range(1, len(text))})

    def seal_messages(self, messages: Sequence[Wire]) -> list[Wire]:
        """Copies that vLLM may change. System text is the developer's own, and is left alone."""
        sealed = []
        for number, message in enumerate(messages, 1):
            if message["role"] in ("system", "developer"):
                pattern = None
            elif message["role"] != "assistant":
                pattern = self._all
            else:
                # An assistant may have echoed a marker, but templates parse its <think> tags,
                # and a closing assistant message is a prefill that the developer wrote.
                pattern = self._special if number < len(messages) else None
            sealed.append(self._seal_message(message, pattern))
        return sealed

    def seal(self, value: Any) -> Any:
        """Seal every string in a JSON value, such as tools or documents."""
        return _seal(value, self._all)

    def _seal_message(self, message: Wire, pattern: re.Pattern[str] | None) -> Wire:
        sealed = {}
        for key, value in message.items():
            if key == "tool_calls" and value:
                sealed[key] = [self._seal_call(call) for call in value]
            elif key == "content" and isinstance(value, list) and pattern:
                sealed[key] = [self._seal_part(p, pattern, p is value[-1]) for p in value]
            else:
                sealed[key] = _seal(value, pattern) if pattern else value
        return sealed

    def _seal_part(self, part: Wire, pattern: re.Pattern[str], is_last: bool) -> Wire:
        if (key := text_key(part)) is None:
            return part
        text = _seal(part[key], pattern)
        if not is_last and text.endswith(self._openings):  # the next part could complete it
            text += SEAL
        return {**part, key: text}

    def _seal_call(self, call: Wire) -> Wire:
        """Arguments are sealed as vLLM will decode them: JSON escapes can hide a marker."""
        arguments = arguments_of(call)
        sealed = self.seal(arguments)
        copy: Wire = self.seal(call)
        return copy if sealed == arguments else with_arguments(copy, sealed)


def unsealed(value: Any) -> Any:
    if isinstance(value, str):
        return value.replace(SEAL, "")
    if isinstance(value, dict):
        return {unsealed(key): unsealed(item) for key, item in value.items()}
    return [unsealed(item) for item in value] if isinstance(value, list) else value


def _pattern(markers: Iterable[str]) -> re.Pattern[str]:
    """Matches the first character of each marker, so that overlapping ones are all found."""
    rests: dict[str, list[str]] = {}
    for marker in markers:
        if len(marker) > 1:
            rests.setdefault(marker[0], []).append(marker[1:])
    branches = [f"{re.escape(first)}(?={_trie(rest)})" for first, rest in sorted(rests.items())]
    return re.compile("|".join(branches) or "(?!)")


def _trie(words: list[str]) -> str:
    """An alternation that shares prefixes: a vocabulary can reserve thousands of markers."""
    if "" in words:
        return ""
    rests: dict[str, list[str]] = {}
    for word in words:
        rests.setdefault(word[0], []).append(word[1:])
    branches = [re.escape(first) + _trie(rest) for first, rest in rests.items()]
    return branches[0] if len(branches) == 1 else f"(?:{'|'.join(branches)})"


def _seal(value: Any, pattern: re.Pattern[str]) -> Any:
    if isinstance(value, str):
        return pattern.sub(rf"\g<0>{SEAL}", value) if pattern.search(value) else value
    if isinstance(value, dict):
        return {_seal(key, pattern): _seal(item, pattern) for key, item in value.items()}
    return [_seal(item, pattern) for item in value] if isinstance(value, list) else value
