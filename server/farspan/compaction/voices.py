"""Tells a person's words from what an agent or its harness sent in the user role."""

import re
from collections.abc import Iterator, Sequence

from farspan.compaction import clients
from farspan.compaction.actions import written
from farspan.compaction.messages import Voice, Wire, text_of

_TAGGED = re.compile(
    r"\s*<(?:returncode|exit_?code|output|std(?:out|err)|observation|results?"
    r"|(?:tool|function|command|bash|shell|exec(?:ution)?)"
    r"[_-](?:responses?|results?|outputs?|std(?:out|err)))[\s>]",
    re.IGNORECASE,
)
_LABELLED = re.compile(
    r"""\s*(?:
        \[?(?:observation|(?:tool|function|command|execution|code)[ _](?:output|result|response)s?
           |exit[ _]?(?:code|status)|return[ _]?code|std(?:out|err))\]?[ ]?[:\]]
      | execution[ ]result[ ]of[ ]\[
      | \[[^\n]{1,300}\][ ]result:
      | \{\s*"(?:returncode|exit_code|stdout|output|observation|tool_call_id|tool_use_id)"\s*:
    )""",
    re.IGNORECASE | re.VERBOSE,
)
_MAY_ACT = re.compile(r"```|</?\w+>|\}\s*\Z|^Action\b", re.MULTILINE)
_MACHINE_OPENING = re.compile(
    r"\s*(?:diff --git |Traceback \(most|total \d+\n|={5}|\d{4}-\d\d-\d\d[ T]\d\d:)"
)
_WORD = re.compile(r"[^\W\d_][^\W\d_'’-]*(?:['’-][^\W\d_]+)*[,.:;!?。]*")
_SAMPLE = 400
_SENTENCE_WORDS = 8


def voices(wires: Sequence[Wire]) -> Iterator[tuple[Voice, str]]:
    """Each message's voice and text. A voice depends only on the messages up to its own."""
    agent_loop = False  # this client has sent labelled output in the user role
    last_role, answer = "", None  # the assistant's newest message, and its text
    for wire in wires:
        role, text = wire["role"], text_of(wire)
        if role in ("system", "developer"):
            yield Voice.SYSTEM, text
            continue
        if role == "assistant":
            voice, answer = Voice.ASSISTANT, (wire, text)
        elif role != "user":  # "tool", or a model's own name for it
            voice = Voice.TOOL
        elif answer is None:
            voice = Voice.PERSON  # nothing has run yet
        elif last_role == "tool" and not text:
            voice = Voice.TOOL  # the images of an Anthropic tool result
        elif _is_labelled_output(text, *answer, agent_loop):
            action, agent_loop = written(answer[1])[1], True
            spoke = clients.words_in_result(action.tool if action else "", text)
            voice = Voice.PERSON if spoke else Voice.TOOL
        elif _is_boilerplate(text) or (
            last_role == "assistant" and _is_bare_output(text, answer[1], agent_loop)
        ):
            voice = Voice.TOOL
        else:
            voice = Voice.PERSON
        yield voice, text
        last_role = role


def _is_labelled_output(text: str, answer: Wire, said: str, agent_loop: bool) -> bool:
    """A person may open with "Exit code: 1" too, so a label alone does not make it output."""
    tagged = _TAGGED.match(text[:_SAMPLE])
    if not (tagged or _LABELLED.match(text[:_SAMPLE])):
        return False
    if (tagged and text.rstrip().endswith(">")) or answer.get("tool_calls"):
        return True
    if not _MAY_ACT.search(said):
        return False
    if agent_loop or not said.rstrip().endswith("```"):
        return True
    # A command in a code block may be for a person to run. Then sentences frame its output.
    first, last = _ends(text)
    return not any(
        _is_prose(line) and len(line.split()) >= _SENTENCE_WORDS
        for line in ([last] if tagged else [first])
    )


def _is_boilerplate(text: str) -> bool:
    parts = {part for part, _ in clients.parts(text)}
    return bool(parts) and "person" not in parts


def _is_bare_output(text: str, said: str, agent_loop: bool) -> bool:
    """The assistant asked for something to be run, and no sentence frames this."""
    if "\n" not in text[:_SAMPLE].lstrip() or written(said)[1] is None:
        return False
    if agent_loop and _MACHINE_OPENING.match(text):
        return True
    return not any(map(_is_prose, _ends(text)))


def _ends(text: str) -> tuple[str, str]:
    return text[:_SAMPLE].lstrip().partition("\n")[0], text[-_SAMPLE:].rstrip().rpartition("\n")[2]


def _is_prose(line: str) -> bool:
    words = line.split()
    plain = sum(_WORD.fullmatch(word) is not None for word in words)
    return line.endswith("?") or (plain * 3 >= len(words) * 2 and (plain > 1 or not line.isascii()))
