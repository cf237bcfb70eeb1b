"""Tells a person's words from tool output that an agent sent in the user role."""

import re
from collections.abc import Iterator, Sequence

from farspan.compaction.messages import Voice, Wire, text_of

OUTPUT_TAG = (
    r"returncode|exit_?code|output|std(?:out|err)|observation|results?|environment_details"
    r"|system-reminder|(?:tool|function|command|bash|shell|exec(?:ution)?)"
    r"[_-](?:responses?|results?|outputs?|std(?:out|err))"
)
"""Names of the tags in which agents wrap tool output."""

_ENVELOPE = re.compile(
    rf"""\s*(?:
        <(?:{OUTPUT_TAG})[\s>]
      | \[?(?:observation|(?:tool|function|command|execution|code)[ _](?:output|result|response)s?
           |exit[ _]?(?:code|status)|return[ _]?code|std(?:out|err))\]?[ ]?[:\]]
      | execution[ ]result[ ]of[ ]\[
      | \[[^\n]{{1,300}}\][ ]result:
      | \{{\s*"(?:returncode|exit_code|stdout|output|observation|tool_call_id|tool_use_id)"\s*:
    )""",
    re.IGNORECASE | re.VERBOSE,
)
_ACTION = re.compile(
    r"```\s*$|</(?:function|tool_call|invoke|execute\w*|command)>\s*$|^Action(?: Input)?:",
    re.MULTILINE,
)
_REMINDER = re.compile(r"<system-reminder>.*?(?:</system-reminder>|\Z)", re.DOTALL)
_MACHINE_OPENING = re.compile(
    r"\s*(?:diff --git |Traceback \(most|total \d+\n|={5}|\d{4}-\d\d-\d\d[ T]\d\d:)"
)
_WORD = re.compile(r"[^\W\d_][^\W\d_'’-]*(?:['’-][^\W\d_]+)*[,.:;!?。]*")
_SAMPLE = 400


def voices(wires: Sequence[Wire]) -> Iterator[tuple[Voice, str]]:
    """Each message's voice and text. A voice depends only on the messages up to its own."""
    agent_loop = False  # this client has sent enveloped output in the user role
    answered = False
    last_role, last_text = "", ""
    for wire in wires:
        role, text = wire["role"], text_of(wire)
        if role in ("system", "developer"):
            voice = Voice.SYSTEM
        elif role == "assistant":
            voice, answered = Voice.ASSISTANT, True
        elif role != "user":  # "tool", or a model's own name for it
            voice = Voice.TOOL
        elif not answered:
            voice = Voice.PERSON  # nothing has run yet
        elif _is_enveloped(text):
            voice, agent_loop = Voice.TOOL, True
        elif last_role == "tool" and not text:
            voice = Voice.TOOL  # the images of an Anthropic tool result
        elif last_role == "assistant" and _answers_action(last_text, text, agent_loop):
            voice = Voice.TOOL
        else:
            voice = Voice.PERSON
        yield voice, text
        last_role, last_text = role, text


def _is_enveloped(text: str) -> bool:
    if text.startswith("<system-reminder>"):  # these also lead a person's own words
        return not _REMINDER.sub("", text).strip()
    return _ENVELOPE.match(text[:_SAMPLE]) is not None


def _answers_action(action: str, text: str, agent_loop: bool) -> bool:
    """Bare output: the assistant asked for something to be run, and no sentence frames this."""
    opening = text[:_SAMPLE].lstrip()
    if not _ACTION.search(action[-_SAMPLE:]):
        return False
    if agent_loop and _MACHINE_OPENING.match(opening):
        return True
    if not agent_loop and not _ends_with_command(action):
        return False
    ends = opening.partition("\n")[0], text[-_SAMPLE:].rstrip().rpartition("\n")[2]
    return "\n" in opening and not any(map(_is_prose, ends))


def _ends_with_command(action: str) -> bool:
    action = action.rstrip()
    if not action.endswith("```"):
        return True  # a tool tag or an "Action:" line
    fence = action.rfind("```", 0, -3)
    return action.startswith(("```bash", "```sh", "```console"), max(fence, 0))


def _is_prose(line: str) -> bool:
    words = line.split()
    plain = sum(_WORD.fullmatch(word) is not None for word in words)
    return line.endswith("?") or (plain * 3 >= len(words) * 2 and (plain > 1 or not line.isascii()))
