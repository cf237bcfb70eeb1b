"""The engine computes what transformers computes, and no request stops it."""

import json
import random
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import openai
import pytest
import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

WINDOW = 2048
QUESTION = [{"role": "user", "content": "Name the capital of France."}]


@pytest.fixture(scope="module")
def tokenizer(server):
    return AutoTokenizer.from_pretrained(server.model)


@pytest.fixture(scope="module")
def reference(server):
    return AutoModelForCausalLM.from_pretrained(server.model, dtype=torch.float32).eval()


def ledger(tokenizer, tokens: int, seed: int) -> list[int]:
    """Text that no other test sends, and whose continuation depends on distant lines."""
    rng = random.Random(seed)
    lines = (f"Locker {number} opens with {rng.randrange(1000, 9999)}." for number in range(tokens))
    return tokenizer.encode(" ".join(lines))[:tokens]


def complete(client, server, prompt, **options) -> Any:
    body = {"return_token_ids": True, "ignore_eos": True, **options}
    return client.completions.create(
        model=server.model, prompt=prompt, max_tokens=12, temperature=0, logprobs=0, extra_body=body
    )


def chat(client, server, **options) -> Any:
    return client.chat.completions.create(
        model=server.model,
        messages=QUESTION,
        extra_body={"max_tokens": 10, "temperature": 0, "return_token_ids": True, **options},
    )


def assert_greedy(reference, prompt: list[int], choice) -> None:
    """If each token is the best after those before it, greedy decoding gives them all."""
    tokens = choice.token_ids
    with torch.no_grad():
        inputs = torch.tensor([prompt + tokens[:-1]])
        best = reference(inputs, logits_to_keep=len(tokens)).logits[0].log_softmax(-1).max(-1)
    assert tokens == best.indices.tolist()
    assert choice.logprobs.token_logprobs == pytest.approx(best.values.tolist(), abs=1e-3)


def test_short_prompt_equals_transformers(client, server, tokenizer, reference):
    prompt = tokenizer.encode("The three primary colours are")
    assert_greedy(reference, prompt, complete(client, server, prompt).choices[0])


def test_chunked_and_cached_prompts_equal_transformers(client, server, tokenizer, reference):
    prompt = ledger(tokenizer, 700, seed=1) + tokenizer.encode("\nLocker 3 opens with")
    cold, warm = complete(client, server, prompt), complete(client, server, prompt)

    assert_greedy(reference, prompt, cold.choices[0])
    assert warm.usage.prompt_tokens_details.cached_tokens >= 640
    assert warm.choices[0].token_ids == cold.choices[0].token_ids
    assert warm.choices[0].logprobs.token_logprobs == pytest.approx(
        cold.choices[0].logprobs.token_logprobs, abs=1e-3
    )


def test_requests_on_nested_prefixes_equal_transformers(client, server, tokenizer, reference):
    common = ledger(tokenizer, 170, seed=2)
    longer = common + ledger(tokenizer, 170, seed=3)
    prompts = [
        prefix + tokenizer.encode(f"\nLocker {number} opens with")
        for number, prefix in enumerate([longer, longer, common, ledger(tokenizer, 40, seed=4)])
    ]
    # One request with several prompts puts them in the same steps.
    choices = complete(client, server, prompts).choices
    for prompt, choice in zip(prompts, choices, strict=True):
        assert_greedy(reference, prompt, choice)


def test_prompt_logprobs_equal_transformers(client, server, tokenizer, reference):
    prompt = ledger(tokenizer, 530, seed=5)
    scored = complete(client, server, prompt, prompt_logprobs=0).choices[0].prompt_logprobs
    with torch.no_grad():
        logits = reference(torch.tensor([prompt[:-1]])).logits[0]
    expected = -torch.nn.functional.cross_entropy(
        logits, torch.tensor(prompt[1:]), reduction="none"
    )
    got = [
        entry[str(token)]["logprob"] for entry, token in zip(scored[1:], prompt[1:], strict=True)
    ]
    assert got == pytest.approx(expected.tolist(), abs=2e-3)


def test_token_constraints_take_effect(client, server, tokenizer):
    plain = chat(client, server, max_tokens=30).choices[0]
    assert "Paris" in plain.message.content
    assert plain.finish_reason == "stop"

    def tokens(**options) -> list[int]:
        return chat(client, server, **options).choices[0].token_ids

    assert tokens(logit_bias={"500": 100}, max_tokens=3) == [500] * 3
    assert set(tokens(allowed_token_ids=[600, 601])) <= {600, 601}
    assert len(tokens(min_tokens=len(plain.token_ids) + 3, max_tokens=30)) > len(plain.token_ids)
    assert "Paris" not in tokenizer.decode(tokens(bad_words=["Paris"]))


def test_a_seed_repeats_and_choices_differ(client, server):
    def sample() -> list[list[int]]:
        reply = chat(client, server, temperature=2, seed=7, n=3, max_tokens=6)
        return [choice.token_ids for choice in reply.choices]

    first = sample()
    assert first == sample()
    assert len(set(map(tuple, first))) > 1


def test_structured_output_follows_its_schema(client, server):
    schema = {
        "type": "object",
        "properties": {"city": {"enum": ["Paris", "Rome"]}},
        "required": ["city"],
        "additionalProperties": False,
    }
    answer = {"type": "json_schema", "json_schema": {"name": "answer", "schema": schema}}
    reply = chat(client, server, response_format=answer, max_tokens=30)
    assert json.loads(reply.choices[0].message.content) == {"city": "Paris"}


def test_every_sampling_option_works_in_one_batch(client, server):
    options: list[dict[str, Any]] = [
        {"presence_penalty": 2, "frequency_penalty": -2},
        {"repetition_penalty": 1.5, "frequency_penalty": 0.5},
        {"repetition_penalty": 1e-30},
        {"top_k": 5},
        {"top_k": 10**9},
        {"top_p": 1e-9},
        {"min_p": 1},
        {"top_k": 20, "top_p": 0.9, "min_p": 0.05, "seed": -(2**63)},
        {"temperature": 1e-9},
        {"logprobs": True, "top_logprobs": 20, "n": 2},
        {"logprobs": True, "logprob_token_ids": [5, 6]},
        {"prompt_logprobs": 3, "echo": True},
        {"min_tokens": 10, "stop_token_ids": [13], "stop": ["is"]},
        {"logit_bias": {str(token): -100 for token in range(1024)}},
        {"allowed_token_ids": [13], "stop_token_ids": [13], "min_tokens": 5},
        {"structured_outputs": {"choice": ["yes"]}, "min_tokens": 8},
        {"structured_outputs": {"regex": "[0-9]{3}"}, "top_p": 0.5},
        {"repetition_detection": {"max_pattern_size": 2, "min_count": 2}},
        {"use_beam_search": True, "n": 2, "max_tokens": 3},
    ]
    with ThreadPoolExecutor(len(options)) as pool:
        replies = pool.map(lambda own: chat(client, server, **{"temperature": 1, **own}), options)
        assert all(reply.usage.completion_tokens > 0 for reply in replies)


@pytest.mark.tiny_model
def test_generation_runs_to_the_end_of_the_window(client, server, tokenizer):
    reply = client.completions.create(
        model=server.model,
        prompt=ledger(tokenizer, WINDOW - 3, seed=6),
        max_tokens=3,
        extra_body={"ignore_eos": True},
    )
    assert reply.usage.total_tokens == WINDOW


@pytest.mark.parametrize(
    "options",
    [
        {"logit_bias": dict.fromkeys(map(str, range(1025)), 1)},
        {"allowed_token_ids": list(range(1025))},
        {"stop_token_ids": list(range(128)), "min_tokens": 1},
        {"repetition_penalty": 1e39},
    ],
    ids=lambda options: next(iter(options)),
)
def test_values_past_the_samplers_tables_are_refused(client, server, options):
    with pytest.raises(openai.BadRequestError, match=r"(?i)logit.bias|allowed|stop|repetition"):
        chat(client, server, **options)
    assert "Paris" in chat(client, server).choices[0].message.content
