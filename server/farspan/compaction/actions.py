"""What an assistant asked to have run: by a tool call or, in some harnesses, in its text."""

import re
from typing import NamedTuple

from farspan.compaction.messages import Wire, arguments_of

_SHELLS = "```bash", "```sh", "```console", "```mswea_bash_command"
_CLOSED = re.compile(r"</([\w:.-]{1,64})>\Z")
_ARGUMENT = re.compile(r"<(\w{1,64})(?:=(\w{1,64}))?>")
_PATHS = "path", "file_path", "filePath", "filename", "file", "target_file"
_BODIES = "content", "contents", "file_text"
_REACT = re.compile(r"^Action: *([^\n]*)(?:\nAction Input:)?", re.MULTILINE)


class Action(NamedTuple):
    tool: str
    arguments: Wire

    @property
    def path(self) -> str | None:
        return self._first(_PATHS)

    @property
    def file_text(self) -> str | None:
        """What it writes, if that is a whole file."""
        return self._first(_BODIES) if self.path else None

    def _first(self, names: tuple[str, ...]) -> str | None:
        return next((v for v in map(self.arguments.get, names) if v and isinstance(v, str)), None)


def called(call: Wire) -> Action:
    return Action(call["function"]["name"], arguments_of(call))


def written(text: str) -> tuple[str, Action | None]:
    """The text before the action that ends it, and that action."""
    text = text.rstrip()
    if text.endswith("```"):
        start = max(text.rfind(f"\n{shell}") for shell in _SHELLS) + 1
        command = text[start:-3].partition("\n")[2]
        if text.startswith(_SHELLS, start) and "\n```" not in command:
            return text[:start], Action("bash", {"command": command.strip()})
    elif (closed := _CLOSED.search(text[-70:])) and (start := text.rfind(f"<{closed[1]}")) >= 0:
        opening, _, body = text[start + 1 : -len(closed[0])].partition(">")
        tool = opening.rpartition("=")[2].strip("\"' ")
        return text[:start], Action(tool, _arguments(body) or {"input": body.strip()})
    elif react := _REACT.search(text):
        return text[: react.start()], Action(react[1], {"input": text[react.end() :].strip()})
    return text, None


def _arguments(body: str) -> Wire:
    arguments, start = {}, 0
    while opening := _ARGUMENT.search(body, start):
        if (end := body.find(f"</{opening[1]}>", opening.end())) < 0:
            break
        arguments[opening[2] or opening[1]], start = body[opening.end() : end].strip(), end
    return arguments
