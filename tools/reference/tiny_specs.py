"""The tiny models. Each size is chosen so that a mistake in some feature changes the result."""

from dataclasses import dataclass, field
from typing import Any

VOCABULARY = 323  # a few rows have no token, as in real models


@dataclass(frozen=True)
class Spec:
    name: str
    architecture: str  # as GGUF names it
    pre_tokenizer: str
    config: dict[str, Any]
    dtypes: tuple[str, ...]  # the matrices take these in turn
    shards: int = 1
    multimodal: bool = False
    template_file: str = "tokenizer_config.json"
    sampling: dict[str, Any] = field(default_factory=dict)
    positions: int = 70  # past the first page
    fused_experts: bool = False  # in the trunk; an MTP head stores them one by one
    mtp: bool = False
    head_norms: bool = True  # of queries and keys
    pairs_neighbours: bool = False  # its GGUF reorders the rows of queries and keys

    @property
    def hybrid(self) -> bool:
        return self.architecture in ("qwen35", "qwen35moe", "qwen4exp")

    @property
    def streams(self) -> bool:
        return self.architecture == "qwen4exp"

    @property
    def ripple(self) -> bool:
        return self.architecture == "ricursive"

    @property
    def head_dim(self) -> int:
        return int(self.config.get("head_dim", self.config["hidden_size"] // self.config["num_attention_heads"]))

    @property
    def rope(self) -> dict[str, Any]:
        """The rotary fields, from wherever this config keeps them."""
        c = self.config
        return dict(c.get("rope_parameters") or {"rope_theta": c["rope_theta"], **(c.get("rope_scaling") or {})})

    def attends(self, layer: int) -> bool:
        return not self.hybrid or (layer + 1) % int(self.config["full_attention_interval"]) == 0


def sizes(layers: int, width: int, mlp: int, heads: int, kv_heads: int, **rest: Any) -> dict[str, Any]:
    return {
        "num_hidden_layers": layers,
        "hidden_size": width,
        "intermediate_size": mlp,
        "num_attention_heads": heads,
        "num_key_value_heads": kv_heads,
        "hidden_act": "silu",
        "rms_norm_eps": 1e-6,
        **rest,
    }


def delta(key_heads: int, value_heads: int, key_dim: int, value_dim: int, taps: int) -> dict[str, int]:
    return {
        "linear_num_key_heads": key_heads,
        "linear_num_value_heads": value_heads,
        "linear_key_head_dim": key_dim,
        "linear_value_head_dim": value_dim,
        "linear_conv_kernel_dim": taps,
    }


SPECS = [
    Spec(
        "llama",
        "llama",
        "llama-bpe",
        sizes(2, 42, 52, 6, 2, model_type="llama", head_dim=12)
        | {
            "max_position_embeddings": 2048,
            "tie_word_embeddings": False,
            "rope_theta": 500.0,
            "rope_scaling": {
                "rope_type": "llama3",
                "factor": 8.0,
                "low_freq_factor": 1.0,
                "high_freq_factor": 4.0,
                "original_max_position_embeddings": 48,
            },
        },
        ("bfloat16", "float16", "float32"),
        shards=3,
        head_norms=False,
        pairs_neighbours=True,
        sampling={"do_sample": True, "temperature": 0.75, "top_p": 0.875},
    ),
    Spec(
        "smollm",
        "llama",
        "smollm",
        sizes(2, 32, 64, 2, 1, model_type="llama", attention_bias=True, rms_norm_eps=1e-2)
        | {"max_position_embeddings": 2048, "tie_word_embeddings": True, "rope_theta": 100000, "rope_scaling": None},
        ("bfloat16",),
        head_norms=False,
        pairs_neighbours=True,
    ),
    Spec(
        "qwen2",
        "qwen2",
        "qwen2",
        sizes(2, 60, 37, 6, 3, model_type="qwen2", sliding_window=16, use_sliding_window=False)
        | {
            "max_position_embeddings": 2048,
            "tie_word_embeddings": True,
            "rope_theta": 10000.0,
            "rope_scaling": {"type": "yarn", "factor": 4.0, "original_max_position_embeddings": 512},
        },
        ("float16",),
        template_file="chat_template.json",
        head_norms=False,
        sampling={"do_sample": True, "temperature": 0.5, "top_k": 7, "min_p": 0.125, "repetition_penalty": 1.25},
    ),
    Spec(
        "qwen3",
        "qwen3",
        "qwen2",
        sizes(2, 64, 96, 4, 2, model_type="qwen3", head_dim=24)
        | {
            "max_position_embeddings": 131072,
            "tie_word_embeddings": True,
            "rope_parameters": {"rope_type": "default", "rope_theta": 1e6},
        },
        ("bfloat16",),
    ),
    Spec(
        "qwen35",
        "qwen35",
        "qwen35",
        sizes(3, 64, 64, 4, 2, model_type="qwen3_5_text", head_dim=32, full_attention_interval=2)
        | delta(2, 6, 16, 16, 4)
        | {
            "max_position_embeddings": 262144,
            "tie_word_embeddings": False,
            "mtp_num_hidden_layers": 1,
            "layer_types": ["linear_attention", "full_attention", "linear_attention"],
            "rope_parameters": {
                "rope_type": "default",
                "rope_theta": 1e4,
                "partial_rotary_factor": 0.25,
                "mrope_section": [2, 1, 1],
                "mrope_interleaved": True,
            },
        },
        ("bfloat16",),
        shards=2,
        multimodal=True,
        template_file="chat_template.jinja",
    ),
    Spec(
        "qwen35-odd",
        "qwen35",
        "qwen35",
        sizes(3, 36, 21, 2, 1, model_type="qwen3_5_text", head_dim=20, full_attention_interval=3)
        | delta(2, 4, 6, 10, 3)
        | {
            "max_position_embeddings": 131072,
            "tie_word_embeddings": True,
            "rope_parameters": {
                "rope_type": "default",
                "rope_theta": 1e3,
                "partial_rotary_factor": 0.5,
                "mrope_section": [2, 2, 1],
                "mrope_interleaved": True,
            },
        },
        ("float16", "bfloat16", "float32"),
        template_file="chat_template.jinja",
    ),
    Spec(
        "smollm3",
        "smollm3",
        "llama-bpe",
        sizes(5, 32, 32, 4, 2, model_type="smollm3", no_rope_layers=[1, 1, 1, 0, 1], pad_token_id=None)
        | {"max_position_embeddings": 65536, "tie_word_embeddings": True, "rope_theta": 5e3, "rope_scaling": None},
        ("bfloat16",),
        template_file="chat_template.jinja",
        head_norms=False,
        pairs_neighbours=True,
    ),
]
