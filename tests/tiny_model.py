"""A one-layer model with random weights, for tests that need the real engine but read no answer.

It has a real model's tokenizer and chat template, and any window. It answers with plain words in
no order and never stops by itself, so give each request a limit.
"""

import functools
import re
import tempfile

WIDTH = 64


def tiny_model(tokenizer: str, window: int) -> str:
    """The model's folder, which lasts as long as this process."""
    return _saved(tokenizer, window).name


@functools.cache
def _saved(source, window):
    import torch  # here, as every run of pytest imports this module
    from transformers import AutoTokenizer, LlamaConfig, LlamaForCausalLM

    tokenizer = AutoTokenizer.from_pretrained(source, model_max_length=window)
    config = LlamaConfig(
        vocab_size=len(tokenizer),
        hidden_size=WIDTH,
        intermediate_size=WIDTH,
        num_hidden_layers=1,
        num_attention_heads=1,
        max_position_embeddings=window,
        initializer_range=WIDTH**-0.5,  # large enough for the context to change the answer
        bos_token_id=tokenizer.bos_token_id,
        eos_token_id=tokenizer.eos_token_id,
    )
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(0)
        model = LlamaForCausalLM(config).requires_grad_(False)
    _favour(model, _words(tokenizer))
    folder = tempfile.TemporaryDirectory(prefix="farspan-tiny-model-")
    model.save_pretrained(folder.name)
    tokenizer.save_pretrained(folder.name)
    return folder


def _words(tokenizer):
    """Any other token might end an answer early, open a tool call or be half a character."""
    word = re.compile("[Ġ▁]?[A-Za-z]+")  # Ġ and ▁ stand for a leading space
    return [number for token, number in tokenizer.get_vocab().items() if word.fullmatch(token)]


def _favour(model, tokens):
    """Llama's head has no bias, so the first hidden feature is held constant to act as one."""
    (layer,) = model.model.layers
    model.model.embed_tokens.weight[:, 0] = WIDTH**-0.5
    layer.self_attn.o_proj.weight[0] = layer.mlp.down_proj.weight[0] = 0
    model.lm_head.weight[:, 0] = -1000
    model.lm_head.weight[tokens, 0] = 0
