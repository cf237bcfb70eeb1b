"""Small models with random weights, on which wrong attention changes the tokens.

The vocabulary is small too, as vLLM's sampler is Triton and runs in the interpreter.
"""

import copy

import torch
from safetensors.torch import save_file
from tokenizers import ByteLevelBPETokenizer
from transformers import AutoConfig, AutoModelForCausalLM, PreTrainedTokenizerFast

from farspan_bench.inputs.prose import english

VOCABULARY, WIDTH = 2048, 128
_SHAPE = {
    "vocab_size": VOCABULARY,
    "hidden_size": WIDTH,
    "intermediate_size": WIDTH,
    "num_hidden_layers": 2,
    "max_position_embeddings": 8192,
    "tie_word_embeddings": False,
    "bos_token_id": None,
    "eos_token_id": 0,
}
_GAINS = {"q_proj": 1.7, "k_proj": 1.7, "o_proj": 3, "lm_head": 2}
"""Attention picks out a few keys, and what it reads outweighs the token's own embedding."""
_TEMPLATE = (
    "{% for m in messages %}{{ m.role }}: {{ m.content or '' }}"
    "{% for call in m.tool_calls or [] %}{{ call.function | tojson }}{% endfor %}<end>{% endfor %}"
    "{% if add_generation_prompt %}assistant:{% endif %}"
)


def dense(folder):
    """Two KV heads, so that each of two workers has one."""
    heads = {"num_attention_heads": 4, "num_key_value_heads": 2, "head_dim": 64}
    return _saved(folder, AutoConfig.for_model("llama", **_SHAPE, **heads))


def hybrid(folder):
    """A Mamba-2 layer, then an attention layer. The size of Mamba's state sets that of a page."""
    config = AutoConfig.for_model(
        "granitemoehybrid",
        **_SHAPE,
        layer_types=["mamba", "attention"],
        num_attention_heads=2,
        num_key_value_heads=1,
        attention_multiplier=64**-0.5,
        position_embedding_type="nope",
        num_local_experts=0,
        num_experts_per_tok=0,
        shared_intermediate_size=WIDTH,
        mamba_expand=1,
        mamba_n_heads=1,
        mamba_d_state=64,
        mamba_d_conv=2,
    )
    return _saved(folder, config)


def draft(folder, target):
    """An EAGLE head that is the target with some noise, so that most drafts are right, not all.

    It reads the tokens' embeddings and ignores the target's hidden states.
    """
    weights = {n: w.clone() for n, w in target.model.state_dict().items() if n.startswith("layers")}
    del weights["layers.0.input_layernorm.weight"]
    weights["layers.1.mlp.down_proj.weight"] *= 0.5
    weights["fc.weight"] = torch.eye(WIDTH, 2 * WIDTH)
    AutoConfig.from_pretrained(target.name_or_path).save_pretrained(folder)
    save_file(weights, folder / "model.safetensors")
    return folder


def _saved(folder, config):
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(0)
        model = AutoModelForCausalLM.from_config(config).requires_grad_(False).eval()
        for name, module in model.named_modules():
            if isinstance(module, torch.nn.Linear):
                gain = _GAINS.get(name.rpartition(".")[2], 1)
                module.weight.normal_(std=gain * module.in_features**-0.5)
        model.get_input_embeddings().weight.normal_().sign_()  # a norm leaves these as they are
    for weight in model.parameters():
        weight.copy_(weight.half())
    copy.deepcopy(model).half().save_pretrained(folder)
    bpe = ByteLevelBPETokenizer()
    bpe.train_from_iterator([english()], VOCABULARY, show_progress=False, special_tokens=["<end>"])
    tokenizer = PreTrainedTokenizerFast(tokenizer_object=bpe._tokenizer, eos_token="<end>")
    tokenizer.chat_template = _TEMPLATE
    tokenizer.save_pretrained(folder)
    model.name_or_path = str(folder)
    return model
