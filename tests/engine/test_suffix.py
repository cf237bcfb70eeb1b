"""The summary request on real templates, one of them a reasoning model's."""

import pytest
from transformers import AutoTokenizer

from conversations import SYSTEM, assistant, user
from farspan.compaction.suffix import continuable, suffix
from farspan.tokens.offline import OfflineCounter

MESSAGES = [SYSTEM, user("Add 2 and 2."), assistant("<think>Hm.</think>4"), user("And 3?")]
THINKS_ALOUD = (
    "{% for m in messages %}<|im_start|>{{ m.role }}\n{{ m.content.split('</think>')[-1] }}"
    "<|im_end|>\n{% endfor %}<|im_start|>assistant\n"
    "{{ '<think>\n\n</think>' if enable_thinking is false else '<think>\n' }}"
)


@pytest.mark.parametrize(
    ("model", "template", "ending"),
    [
        ("ibm-granite/granite-4.0-350m", None, "assistant<|end_of_role|>"),
        ("HuggingFaceTB/SmolLM3-3B", None, "assistant\n<think>\n\n</think>\n"),
        ("HuggingFaceTB/SmolLM2-135M-Instruct", THINKS_ALOUD, "assistant\n<think>\n\n</think>"),
    ],
)
def test_it_extends_the_live_prompt_and_opens_no_reasoning(model, template, ending):
    counter = OfflineCounter(model)
    counter._template = template or counter._template
    live = counter.ids(MESSAGES)
    kept, added = continuable(counter, live), suffix(counter, "Write notes.<|im_end|>")
    assert kept == live[: len(kept)] and len(kept) >= len(live) - 5
    decode = AutoTokenizer.from_pretrained(model).decode
    assert decode(kept + added).endswith(ending)
    assert decode(kept + added).count("<think>") == decode(kept + added).count("</think>")
    assert "Understood." in decode(added) and "Write notes." in decode(added)
    assert len(added) < 40
