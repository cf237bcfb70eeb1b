"""How real clients put instructions, plans and a person's words into a history."""

import re
from collections.abc import Iterator
from typing import Literal, NamedTuple

Part = Literal["person", "instructions", "skill", "plan", "todo", "boilerplate"]


class Form(NamedTuple):
    part: Part
    clients: str
    text: str = ""
    """Matches such a part of a user message, from the start of a line."""
    tools: str = ""
    """Matches the tools that carry it: a plan in their arguments, anything else in their result."""


def _tag(names: str, holding: str = "") -> str:
    """A whole element. One that never closes runs to the end, so that no text is read twice."""
    inside = rf"(?:(?!</(?:{names})>).)"
    condition = rf"(?={inside}{{0,600}}?(?:{holding}))" if holding else ""
    return rf"<(?:{names})(?:\s[^<>]{{0,200}})?>{condition}{inside}*+(?:</(?:{names})>)?"


_FILES = r"(?:CLAUDE|AGENTS|GEMINI|QWEN)(?:\.local)?\.md|claudeMd|\.(?:cursor|cline|windsurf)rules"
_RULES = "user_instructions|custom_instructions|(?:project|user|always_applied_workspace)_rules"

FORMS = (
    Form("instructions", "Claude Code", _tag("system-reminder", f"{_FILES}|skills are available")),
    Form("instructions", "Codex", r"# AGENTS\.md instructions\b.*?(?:</INSTRUCTIONS>|\Z)"),
    Form("instructions", "Codex, Cursor", _tag(f"INSTRUCTIONS|{_RULES}|environment_context")),
    Form("instructions", "Gemini CLI", r"--- Context from: .*?(?:--- End of Context[^\n]*|\Z)"),
    Form("skill", "Claude Code", r"\ABase directory for this skill: .*"),
    Form("skill", "Codex, pi", _tag("skill")),
    Form("skill", "Claude Code, OpenCode, Gemini CLI", tools="(?:activate|load|use|read)?skill"),
    Form(
        "todo",
        "Claude Code, OpenCode, Codex, Gemini CLI, Roo, Copilot, OpenHands",
        tools="todos?(?:write|update|list)?|(?:write|update|manage|set)todos?(?:list)?|updateplan"
        "|tasktracker",
    ),
    Form("plan", "Claude Code, Cursor", tools="exitplanmode|(?:create|submit|write)plan"),
    Form(
        "person",
        "Claude Code, OpenCode, Codex, Cline, Roo",
        tools="ask(?:user|human|followup|clarifying)?(?:questions?|input)?|questions?"
        "|(?:request|get)(?:user|human)input|human(?:input)?",
    ),
    Form("boilerplate", "Claude Code, Cline", _tag("system-reminder|environment_details")),
    Form("boilerplate", "Claude Code", r"\A\[Request interrupted by user[^\n\]]*\]"),
    Form("boilerplate", "Cline, Roo", r"\A\[ERROR\] You did not use a tool.*"),
    Form("boilerplate", "OpenHands", r"\APlease continue working on the task on whatever.*"),
    Form("boilerplate", "mini-swe-agent", r"\APlease always provide EXACTLY ONE action.*"),
    Form("boilerplate", "other harnesses", r"\A[\[(](?i:auto(?:mat(?:ic|ed))?|harness)\b.*"),
)

_IN_TEXT = [form for form in FORMS if form.text]
_TEXT = re.compile(
    rf"(?:^|(?<=>))[ \t]{{0,8}}(?:{'|'.join(f'({form.text})' for form in _IN_TEXT)})",
    re.DOTALL | re.MULTILINE,
)
_SKILL_FILE = re.compile(rf"(?:cat )?\S*\b(?:SKILL\.md|{_FILES})")

# A result can quote anything, so these count only where the client itself would have put them.
_HEADER = r"(?:\[[^\n]{1,300}\] Result:\s*)?"
_REFUSED = re.compile(
    rf"{_HEADER}(?:The user (?:denied|approved|doesn't want to proceed)[^<]{{0,400}}?"
    r"(?:feedback|context|the user said):|\[TASK RESUMPTION\])"
)
_WRAPPED = re.compile(r"<(feedback|answer|user_message)>(.*?)(?:</\1>|\Z)", re.DOTALL)
_YIELDS = re.compile("attemptcompletion|planmoderespond")


def parts(text: str) -> Iterator[tuple[Part, str]]:
    """A user message, in its parts. What no form matches is the person's."""
    start = 0
    for match in _TEXT.finditer(text):
        if words := text[start : match.start()].strip():
            yield "person", words
        yield _IN_TEXT[(match.lastindex or 1) - 1].part, match[0].strip()
        start = match.end()
    if words := text[start:].strip():
        yield "person", words


def carried_by(tool: str, arguments: dict[str, object]) -> Part | None:
    name = _plain(tool)
    if form := next((f for f in FORMS if f.tools and re.fullmatch(f.tools, name)), None):
        return form.part
    if len(arguments) > 2 or re.search("write|edit|create|delete|glob|grep|find|search", name):
        return None
    short = (value for value in arguments.values() if isinstance(value, str) and len(value) < 500)
    return "skill" if any(map(_SKILL_FILE.fullmatch, short)) else None


def words_in_result(tool: str, result: str) -> str:
    """What the person said, if they answered this call in place of a tool."""
    asks, refused = carried_by(tool, {}) == "person", _REFUSED.match(result)
    if not (asks or refused or _YIELDS.fullmatch(_plain(tool))):
        return ""
    if wrapped := _WRAPPED.search(result):
        return wrapped[2].strip()
    rest = result[refused.end() :] if refused else result * asks
    return "\n".join(text for part, text in parts(rest) if part == "person")


def _plain(tool: str) -> str:
    """Without an MCP server's prefix, its case or its separators."""
    return re.sub(r"[\W_]", "", re.split(r"__|\.", tool)[-1]).lower()
