"""Reads the half of a layer that works on each token alone: an MLP, or experts."""

from farspan.planning.models.config import Config
from farspan.planning.models.shape import Matrix

Matrices = tuple[Matrix, ...]
_EXPERTS = "n_routed_experts", "num_local_experts", "num_experts"


def mlp(
    name: str, width: int, depth: int, *, gated: bool = True, copies: int = 1, active: int = 1
) -> Matrices:
    parts = ("up_proj", "down_proj", "gate_proj")[: 2 + gated]
    return tuple(Matrix(f"{name}.{p}", width, depth, copies=copies, active=active) for p in parts)


def experts(c: Config, name: str, width: int, *, gated: bool = True) -> Matrices:
    hidden, count = c.size("hidden_size"), c.size(*_EXPERTS)
    active = min(count, c.size("num_experts_per_tok", "experts_per_token", "top_k_experts"))
    latent = c.number("moe_latent_size")
    return (
        Matrix(f"{name}.gate", count, hidden, most_shards=1, quantizable=False),
        Matrix(f"{name}.latent_proj", 2 * latent, hidden, most_shards=1),
        *mlp(
            f"{name}.experts.0", width, latent or hidden, gated=gated, copies=count, active=active
        ),
    )


def dense(c: Config, i: int) -> Matrices:
    return mlp("mlp", c.size("intermediate_size"), c.size("hidden_size"))


def ungated(c: Config, i: int) -> Matrices:
    return mlp("mlp", c.size("intermediate_size"), c.size("hidden_size"), gated=False)


def all_experts(c: Config, i: int) -> Matrices:
    return experts(c, "mlp", c.size("intermediate_size"))


def mixtral(c: Config, i: int) -> Matrices:
    return experts(c, "block_sparse_moe", c.size("intermediate_size"))


def granite(c: Config, i: int) -> Matrices:
    shared = mlp("shared_mlp", c.number("shared_intermediate_size"), c.size("hidden_size"))
    return shared + (mixtral(c, i) if c.number(*_EXPERTS) else ())


def qwen(c: Config, i: int) -> Matrices:
    listed = c.items("mlp_only_layers")[: c.number("num_hidden_layers")]
    if i in listed or (i + 1) % (c.number("decoder_sparse_step") or 1):
        return dense(c, i)
    shared = c.number("shared_expert_intermediate_size")
    routed = experts(c, "mlp", c.size("moe_intermediate_size"))
    return routed + mlp("mlp.shared_expert", shared, c.size("hidden_size"))


def deepseek(c: Config, i: int) -> Matrices:
    early = i < c.number("first_k_dense_replace") or i % (c.number("moe_layer_freq") or 1)
    kind = c.of_layer("mlp_layer_types", i) or ("dense" if early else "sparse")
    if kind == "dense" or not c.number(*_EXPERTS):
        return dense(c, i)
    width = c.size("moe_intermediate_size")
    shared = mlp("mlp.shared_experts", width * c.number("n_shared_experts"), c.size("hidden_size"))
    return experts(c, "mlp", width) + shared


def llama4(c: Config, i: int) -> Matrices:
    hidden, width = c.size("hidden_size"), c.size("intermediate_size")
    if (i + 1) % (c.number("interleave_moe_layer_step") or 1):
        return mlp("feed_forward", c.size("intermediate_size_mlp"), hidden)
    return experts(c, "feed_forward", width) + mlp("feed_forward.shared_expert", width, hidden)
