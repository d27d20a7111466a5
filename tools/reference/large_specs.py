"""Tiny models of the large families. Heads are multiples of 32 wide, so that their keys can be stored in Q8_0."""

from dataclasses import replace
from typing import Any

from tiny_specs import Spec, delta, sizes

BF16 = ("bfloat16",)


def experts(count: int, used: int, inner: int, shared: int = 0) -> dict[str, int]:
    routed = {"num_experts": count, "num_experts_per_tok": used, "moe_intermediate_size": inner}
    return routed | ({"shared_expert_intermediate_size": shared} if shared else {})


def without_mlp(config: dict[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in config.items() if key != "intermediate_size"}


def hybrid(layers: int, interval: int, tied: bool) -> dict[str, Any]:
    rope = {"rope_type": "default", "rope_theta": 1e4, "partial_rotary_factor": 0.25, "mrope_section": [2, 1, 1]}
    return {
        "head_dim": 32,
        "full_attention_interval": interval,
        "layer_types": ["linear_attention" if (i + 1) % interval else "full_attention" for i in range(layers)],
        "max_position_embeddings": 262144,
        "tie_word_embeddings": tied,
        "rope_parameters": rope | {"mrope_interleaved": True},
    }


# Neither the pattern of layers nor the embedding's scale is what the release's rule would give.
RIPPLE = Spec(
    "ripple",
    "ricursive",
    "dbrx",
    sizes(3, 32, 64, 4, 2, model_type="ricursive", head_dim=32)
    | {
        "architectures": ["RicursiveForCausalLM"],
        "max_position_embeddings": 2097152,
        "tie_word_embeddings": False,
        "rope_theta": 10000,
        "sliding_window": 37,
        "layer_types": ["sliding_attention", "full_attention", "sliding_attention"],
        "hybrid_layer_pattern": [1, 0, 1],
        "is_hybrid_swa": True,
        "embed_scale": 4.5,
        "ffn_clamp_threshold": 1.25,
        "use_gated_attention": True,
        "gate_full_precision": True,
        "use_valres": True,
    },
    BF16,
    template_file="chat_template.jinja",
    positions=140,  # until the window has left the first page well behind
)

QWEN3_MOE = Spec(
    "qwen3-moe",
    "qwen3moe",
    "qwen2",
    sizes(2, 32, 96, 2, 1, model_type="qwen3_moe", head_dim=32)
    | experts(5, 3, 64)
    | {
        "norm_topk_prob": True,
        "decoder_sparse_step": 1,
        "mlp_only_layers": [],
        "max_position_embeddings": 131072,
        "tie_word_embeddings": True,
        "rope_theta": 1e4,
    },
    BF16,
)

QWEN35_MOE = Spec(
    "qwen35-moe",
    "qwen35moe",
    "qwen35",
    without_mlp(sizes(2, 32, 0, 2, 1, model_type="qwen3_5_moe_text", mtp_num_hidden_layers=1))
    | hybrid(2, 2, tied=False)
    | delta(2, 6, 16, 16, 4)
    | experts(5, 2, 32, shared=64),
    BF16,
    multimodal=True,
    template_file="chat_template.jinja",
    fused_experts=True,
    mtp=True,
)

FLASH_NEXT = Spec(
    "flash-next",
    "qwen4exp",
    "qwen35",
    without_mlp(sizes(3, 32, 0, 2, 1, model_type="qwen4_exp_text", mtp_num_hidden_layers=1))
    | hybrid(3, 3, tied=False)
    | delta(2, 4, 16, 16, 4)
    | experts(4, 2, 32, shared=32)
    | {
        "output_gate_type": "sigmoid",
        "hc_count": 3,
        "hc_lowrank": 8,
        "indexer_n_heads": 4,
        "indexer_kv_heads": 1,
        "indexer_head_dim": 32,
        "indexer_budget": 16,
        "indexer_compress_ratio": 4,
        "ple_layer_ids": [2],
        "ple_embed_dim": 128,
        "ple_conv_kernel_size": 4,
        "ngram_size": 3,
        "heads_per_ngram": 2,
        "ngram_vocab_size_base": 30,
        "split_ngram_parts": 12,  # past ten, where the order of the names is not that of the numbers
        "make_ngram_vocab_size_divisible_by": 12,
    },
    BF16,
    multimodal=True,
    template_file="chat_template.jinja",
    fused_experts=True,
    mtp=True,
)

# Ternary blocks hold 128 weights. The two widths have different signs.
BONSAI = Spec(
    "bonsai",
    "qwen35",
    "qwen35",
    sizes(2, 128, 128, 4, 1, model_type="qwen3_5_text") | hybrid(2, 2, tied=False) | delta(2, 8, 32, 32, 4),
    BF16,
)
BONSAI_TIED = replace(BONSAI, name="bonsai-tied", config=BONSAI.config | {"tie_word_embeddings": True}, positions=12)
