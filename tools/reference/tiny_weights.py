"""Seeded random tensors for a tiny model, under the names that its checkpoint has."""

import itertools
from typing import Any

import numpy as np
import torch

from tiny_specs import VOCABULARY, Spec

PLE_PRIMES = [31, 37, 41, 43]  # the sizes that transformers derives from a base of 30


class Weights:
    """Matrices have unit gain, so that every block moves the result."""

    def __init__(self, spec: Spec, rng: Any) -> None:
        self.spec, self.c, self.rng = spec, spec.config, rng
        self.width: int = spec.config["hidden_size"]
        self.all_streams: int = self.width * spec.config.get("hc_count", 1)
        self.dtypes = itertools.cycle(spec.dtypes)
        self.tensors: dict[str, Any] = {}

    def put(self, name: str, values: Any, dtype: str = "") -> None:
        self.tensors[name] = torch.from_numpy(values).to(getattr(torch, dtype or next(self.dtypes)))

    def linear(self, name: str, rows: int, cols: int, bias: bool = False, gain: float = 1) -> None:
        self.put(name + ".weight", self.rng.normal(0, gain * cols**-0.5, (rows, cols)))
        if bias:
            self.put(name + ".bias", self.rng.normal(0, 0.5, rows))

    def norm(self, name: str, size: int) -> None:
        less_one = self.spec.hybrid and not name.endswith("linear_attn.norm")
        self.put(name + ".weight", self.rng.normal(0 if less_one else 1, 0.2, size))

    def attention(self, p: str) -> None:
        c, dim, bias = self.c, self.spec.head_dim, self.c.get("attention_bias", False)
        queries, keys = c["num_attention_heads"] * dim, c["num_key_value_heads"] * dim
        for name, rows in ("q", queries * (2 if self.spec.hybrid else 1)), ("k", keys), ("v", keys):
            self.linear(f"{p}{name}_proj", rows, self.width, bias or self.spec.architecture == "qwen2")
        self.linear(p + "o_proj", self.width, queries, bias)
        if self.spec.head_norms:
            self.norm(p + "q_norm", dim)
            self.norm(p + "k_norm", dim)
        if self.spec.ripple:
            self.linear(p + "g_proj", queries, self.width)
            self.put(p + "value_res_lambda", self.rng.uniform(0.7, 1.3, 1) * self.rng.choice([-1, 1]))
        if "indexer_budget" in c:
            self.linear(p + "indexer.index_qk_proj", (c["indexer_n_heads"] + 1) * c["indexer_head_dim"], self.width)
            self.norm(p + "indexer.q_layernorm", c["indexer_head_dim"])
            self.norm(p + "indexer.k_layernorm", c["indexer_head_dim"])

    def gated_delta(self, p: str) -> None:
        c, heads = self.c, self.c["linear_num_value_heads"]
        values = heads * c["linear_value_head_dim"]
        channels = 2 * c["linear_num_key_heads"] * c["linear_key_head_dim"] + values
        for name, rows in ("qkv", channels), ("z", values), ("a", heads), ("b", heads):
            self.linear(f"{p}in_proj_{name}", rows, self.width)
        self.put(p + "conv1d.weight", self.rng.normal(0, 0.5, (channels, 1, c["linear_conv_kernel_dim"])))
        self.put(p + "A_log", np.log(self.rng.uniform(0.05, 2, heads)), "float32")
        self.put(p + "dt_bias", self.rng.uniform(-4, -1, heads))
        self.norm(p + "norm", c["linear_value_head_dim"])
        self.linear(p + "out_proj", self.width, values)

    def mlp(self, p: str, inner: int) -> None:
        for name, rows, cols in ("gate", inner, self.width), ("up", inner, self.width), ("down", self.width, inner):
            self.linear(f"{p}{name}_proj", rows, cols)

    def experts(self, p: str) -> None:
        self.linear(p + "gate", self.c["num_experts"], self.width)
        for expert in range(self.c["num_experts"]):
            self.mlp(f"{p}experts.{expert}.", self.c["moe_intermediate_size"])
        if "shared_expert_intermediate_size" in self.c:
            self.mlp(p + "shared_expert.", self.c["shared_expert_intermediate_size"])
            self.linear(p + "shared_expert_gate", 1, self.width)

    def mixer(self, p: str, injects: bool) -> None:
        """The gains make up for the division by the number of streams."""
        streams, rank = self.c["hc_count"], self.c["hc_lowrank"]
        self.norm(p + "hc_norm", self.all_streams)
        self.linear(p + "input_mix_weight_down", rank, self.all_streams, gain=streams)
        self.linear(p + "input_mix_weight_up", self.all_streams, rank, gain=2)
        if injects:
            self.linear(p + "block_inject_weight", streams, self.all_streams, gain=streams)

    def ngrams(self, p: str) -> None:
        c, table = self.c, p + "ple_embedding."
        multipliers = self.rng.integers(0, 2**62 // VOCABULARY, c["ngram_size"]) * 2 + 1
        self.put(table + "layer_multipliers", multipliers, "int64")
        self.put(table + "ngram_heads_vocab_sizes", np.array(PLE_PRIMES), "int64")
        self.put(table + "ngram_heads_offsets", np.cumsum([0, *PLE_PRIMES[:-1]]), "int64")
        shape = -(-sum(PLE_PRIMES) // c["split_ngram_parts"]), c["ple_embed_dim"] // len(PLE_PRIMES)
        for shard in range(c["split_ngram_parts"]):
            self.put(f"{table}ngram_embedding.shard_{shard}.weight", self.rng.normal(0, 1, shape))
        self.linear(p + "key_proj", self.all_streams, c["ple_embed_dim"])
        self.linear(p + "value_proj", self.width, c["ple_embed_dim"])
        for name in "key", "query", "conv":
            self.norm(f"{p}norm_{name}", self.all_streams)
        self.put(p + "conv1d.weight", self.rng.normal(0, 0.5, (self.all_streams, 1, c["ple_conv_kernel_size"])))

    def layer(self, p: str, attends: bool) -> None:
        if self.spec.streams:
            self.mixer(p + "attn_hyper_connection.", injects=True)
            self.mixer(p + "mlp_hyper_connection.", injects=True)
        else:
            self.norm(p + "input_layernorm", self.width)
        if attends:
            self.attention(p + "self_attn.")
        else:
            self.gated_delta(p + "linear_attn.")
        if not self.spec.streams:
            self.norm(p + "post_attention_layernorm", self.width)
        if self.spec.ripple:
            self.norm(p + "pre_feedforward_layernorm", self.width)
            self.norm(p + "post_feedforward_layernorm", self.width)
        if "num_experts" in self.c:
            self.experts(p + "mlp.")
        else:
            self.mlp(p + "mlp.", self.c["intermediate_size"])

    def last_norm(self, p: str) -> None:
        if self.spec.streams:
            self.mixer(p + "hyper_connection_mixer.", injects=False)
        else:
            self.norm(p + "norm", self.width)

    def mtp(self) -> None:
        self.norm("mtp.pre_fc_norm_embedding", self.width)
        self.norm("mtp.pre_fc_norm_hidden", self.all_streams)
        if self.spec.streams:
            self.linear("mtp.fc_embedding", self.width, self.width)
            self.linear("mtp.fc_hidden", self.width, self.width)
        else:
            self.linear("mtp.fc", self.width, 2 * self.width)
        self.layer("mtp.layers.0.", attends=True)
        self.last_norm("mtp.")


def random_tensors(spec: Spec, rng: Any) -> dict[str, Any]:
    w = Weights(spec, rng)
    w.linear("model.embed_tokens", VOCABULARY, w.width, gain=2)
    for layer in range(spec.config["num_hidden_layers"]):
        w.layer(f"model.layers.{layer}.", spec.attends(layer))
        if layer + 1 in spec.config.get("ple_layer_ids", []):
            w.ngrams(f"model.layers.{layer}.ple.")
    w.last_norm("model.")
    if not spec.config["tie_word_embeddings"]:
        w.linear("lm_head", VOCABULARY, w.width, gain=2)
    trunk = dict(w.tensors)
    if spec.mtp:
        w.mtp()
    head = {name: t for name, t in w.tensors.items() if name not in trunk}
    return (fuse_experts(trunk) if spec.fused_experts else trunk) | head


def stack_experts(tensors: dict[str, Any]) -> dict[str, Any]:
    """Turns each `experts.I.NAME` into entry I of `experts.NAME`."""
    stacked: dict[str, Any] = {}
    for name, t in tensors.items():
        before, found, after = name.partition(".experts.")
        index, _, rest = after.partition(".")
        if index.isdigit():
            stacked.setdefault(before + found + rest, []).append(t)
        else:
            stacked[name] = t
    return {name: torch.stack(t) if isinstance(t, list) else t for name, t in stacked.items()}


def fuse_experts(tensors: dict[str, Any]) -> dict[str, Any]:
    fused = stack_experts(tensors)
    for p in [name.removesuffix("up_proj.weight") for name in fused if name.endswith(".experts.up_proj.weight")]:
        fused[p + "gate_up_proj"] = torch.cat([fused.pop(p + "gate_proj.weight"), fused.pop(p + "up_proj.weight")], 1)
        fused[p + "down_proj"] = fused.pop(p + "down_proj.weight")
    return fused
