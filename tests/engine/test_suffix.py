"""The summary request on real templates."""

import re
from importlib.util import find_spec
from pathlib import Path

import pytest
from transformers import AutoTokenizer

from conversations import SYSTEM, assistant, call, user
from farspan.compaction.memory.suffix import continuable, suffix
from farspan.errors import RequestError
from farspan.tokens.offline import OfflineCounter

MESSAGES = [SYSTEM, user("Add 2 and 2."), assistant("<think>Hm.</think>4"), user("And 3?")]
THINKS_ALOUD = (
    "{% for m in messages %}<|im_start|>{{ m.role }}\n{{ m.content.split('</think>')[-1] }}"
    "<|im_end|>\n{% endfor %}{% if add_generation_prompt %}<|im_start|>assistant\n<think>\n"
    "{% endif %}"
)
TRL = find_spec("trl")  # `make setup` installs it for its templates alone
FOLDER = Path(TRL.origin if TRL else __file__).with_name("chat_templates")
TEMPLATES = [path for path in sorted(FOLDER.glob("*.jinja")) if "_training" not in path.stem]
CALLED = [
    user("Look it up."),
    {"role": "assistant", "content": "", "tool_calls": [call("find", "abcdefghi", word="x")]},
    {"role": "tool", "tool_call_id": "abcdefghi", "name": "find", "content": "RESULT"},
]


@pytest.mark.parametrize(
    ("model", "template", "ending"),
    [
        ("ibm-granite/granite-4.0-350m", None, "assistant<|end_of_role|>"),
        ("HuggingFaceTB/SmolLM3-3B", None, "assistant\n<think>\n\n</think>\n"),
        ("HuggingFaceTB/SmolLM2-135M-Instruct", THINKS_ALOUD, "<|im_start|>assistant\n"),
    ],
)
def test_it_extends_the_live_prompt_and_opens_no_reasoning(model, template, ending):
    counter = OfflineCounter(model)
    counter._template = template or counter._template
    live = counter.ids(MESSAGES)
    kept = continuable(counter, MESSAGES, live)
    added = suffix(counter, MESSAGES, "Write notes.<|im_end|>")
    assert kept == live[: len(kept)] and len(kept) >= len(live) - 5
    decode = AutoTokenizer.from_pretrained(model).decode
    assert decode(kept + added).endswith(ending)
    assert decode(kept + added).count("<think>") == decode(kept + added).count("</think>")
    assert "One moment." in decode(added) and "Write notes." in decode(added)
    assert len(added) < 40


class Characters:
    """A template whose tokens are characters: it may be cut anywhere, as no tokenizer can."""

    def __init__(self, counter, template):
        self._counter = counter
        counter._template = template
        counter._wants_parts = bool(
            re.search(r"content\[0\]|line\[.type|selectattr\(.type., .equalto., .image", template)
        )

    def text(self, messages, **options):
        return self._counter._tokenizer.decode(self._counter.ids(messages, **options))

    def ids(self, messages, **options):
        return list(map(ord, self.text(messages, **options)))


@pytest.fixture(scope="module")
def counter():
    return OfflineCounter("HuggingFaceTB/SmolLM2-135M-Instruct")


@pytest.mark.parametrize("messages", [[user("Hi."), assistant(), user("RESULT")], CALLED], ids=len)
@pytest.mark.parametrize("path", TEMPLATES, ids=lambda path: path.stem)
def test_it_is_what_the_template_itself_would_write(counter, path, messages):
    template = Characters(counter, path.read_text())
    try:
        live = template.text(messages)
    except RequestError:
        live = ""
    if "RESULT" not in live:
        assert messages is CALLED  # the template has no tools
        return
    kept = continuable(template, messages, template.ids(messages))
    asked = "".join(map(chr, kept + suffix(template, messages, "Write notes.")))
    turns = [*messages, assistant("One moment."), user("Write notes.")]
    before = template.text(turns).partition("RESULT")[2].partition("Write notes.")[0]
    answered = template.text([*turns, assistant("ANSWER")], enable_thinking=False, thinking=False)
    after = answered.partition("Write notes.")[2].partition("ANSWER")[0]
    assert asked.partition("RESULT")[2] == f"{before}Write notes.{after}"
    assert "<think>" not in after.rpartition("</think>")[2]
