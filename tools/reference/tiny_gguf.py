"""Writes a tiny model as GGUF by llama.cpp's conventions, sharing nothing with idem's converter."""

import json
import math
from pathlib import Path
from typing import Any

import gguf
import torch

from tiny_specs import Spec
from tiny_tokenizer import BEGIN, CHATML, END_OF_TURN

SAMPLING_KEYS = {
    "temperature": "temp",
    "top_k": "top_k",
    "top_p": "top_p",
    "min_p": "min_p",
    "repetition_penalty": "penalty_repeat",
}


def add_sizes(w: Any, spec: Spec) -> None:
    c, rope = spec.config, spec.rope
    w.add_block_count(c["num_hidden_layers"])
    w.add_context_length(c["max_position_embeddings"])
    w.add_embedding_length(c["hidden_size"])
    w.add_feed_forward_length(c["intermediate_size"])
    w.add_head_count(c["num_attention_heads"])
    w.add_head_count_kv(c["num_key_value_heads"])
    w.add_layer_norm_rms_eps(c["rms_norm_eps"])
    w.add_rope_freq_base(rope["rope_theta"])
    if "head_dim" in c:
        w.add_key_length(spec.head_dim)
        w.add_value_length(spec.head_dim)
    if rope.get("type") == "yarn":
        w.add_rope_scaling_type(gguf.RopeScalingType.YARN)
        w.add_rope_scaling_factor(rope["factor"])
        w.add_rope_scaling_orig_ctx_len(rope["original_max_position_embeddings"])
    if spec.hybrid:
        w.add_rope_dimension_count(int(spec.head_dim * rope["partial_rotary_factor"]))
        w.add_rope_dimension_sections([*rope["mrope_section"], 0])
        w.add_full_attention_interval(c["full_attention_interval"])
        w.add_ssm_conv_kernel(c["linear_conv_kernel_dim"])
        w.add_ssm_state_size(c["linear_key_head_dim"])
        w.add_ssm_group_count(c["linear_num_key_heads"])
        w.add_ssm_time_step_rank(c["linear_num_value_heads"])
        w.add_ssm_inner_size(c["linear_num_value_heads"] * c["linear_value_head_dim"])


def add_tokenizer(w: Any, spec: Spec, tokenizer: Any, vocabulary: int) -> None:
    data = json.loads(tokenizer.to_str())
    special = {t["id"]: t["special"] for t in data["added_tokens"]}
    kinds = {None: gguf.TokenType.NORMAL, True: gguf.TokenType.CONTROL, False: gguf.TokenType.USER_DEFINED}
    real = range(tokenizer.get_vocab_size())
    padding = range(len(real), vocabulary)
    w.add_tokenizer_model("gpt2")
    w.add_tokenizer_pre(spec.pre_tokenizer)
    w.add_token_list([tokenizer.id_to_token(i) for i in real] + [f"[PAD{i}]" for i in padding])
    w.add_token_types([kinds[special.get(i)] for i in real] + [gguf.TokenType.UNUSED for _ in padding])
    w.add_token_merges([" ".join(pair) for pair in data["model"]["merges"]])
    w.add_eos_token_id(tokenizer.token_to_id(END_OF_TURN))
    begin = tokenizer.token_to_id(BEGIN)
    if begin is not None:
        w.add_bos_token_id(begin)
    w.add_add_bos_token(begin is not None)
    w.add_chat_template(CHATML)


def llama3_divisors(spec: Spec) -> Any:
    rope = spec.rope
    low, high = rope["low_freq_factor"], rope["high_freq_factor"]
    freqs = rope["rope_theta"] ** -(torch.arange(0, spec.head_dim, 2, dtype=torch.float64) / spec.head_dim)
    turns = rope["original_max_position_embeddings"] * freqs / (2 * math.pi)
    kept = ((turns - low) / (high - low)).clamp(0, 1)
    return (1 / (kept + (1 - kept) / rope["factor"])).float()


def tile_value_heads(spec: Spec, t: Any, axis: int) -> Any:
    """Turns [key head][its value heads] into [value head][key head] along an axis."""
    keys, values = spec.config["linear_num_key_heads"], spec.config["linear_num_value_heads"]
    return t.unflatten(axis, (keys, values // keys, -1)).transpose(axis, axis + 1).flatten(axis, axis + 2)


def converted(spec: Spec, name: str, t: Any) -> Any:
    if spec.architecture == "llama" and (".q_proj" in name or ".k_proj" in name):
        return t.unflatten(0, (-1, 2, spec.head_dim // 2)).transpose(1, 2).flatten(0, 2)
    if not spec.hybrid or name.endswith("linear_attn.norm.weight"):
        return t
    if name.endswith("norm.weight"):
        return t.float() + 1
    if "conv1d" in name or "in_proj_qkv" in name:
        t = t.squeeze(1).float() if "conv1d" in name else t
        split = 2 * spec.config["linear_num_key_heads"] * spec.config["linear_key_head_dim"]
        return torch.cat([t[:split], tile_value_heads(spec, t[split:], 0)])
    if "A_log" in name:
        t = -t.float().exp()
    return tile_value_heads(spec, t, int("out_proj" in name)) if "linear_attn" in name else t


def write(path: Path, spec: Spec, tensors: dict[str, Any], tokenizer: Any, mtp_layers: int = 0) -> None:
    w = gguf.GGUFWriter(path, spec.architecture)
    w.add_name("tiny-" + spec.name)
    add_sizes(w, spec)
    if mtp_layers:
        w.add_nextn_predict_layers(mtp_layers)
    add_tokenizer(w, spec, tokenizer, len(tensors["model.embed_tokens.weight"]))
    for key, value in spec.sampling.items():
        if key in SAMPLING_KEYS:
            getattr(w, "add_sampling_" + SAMPLING_KEYS[key])(value)
    if spec.rope.get("rope_type") == "llama3":
        w.add_tensor("rope_freqs.weight", llama3_divisors(spec).numpy())
    architecture = next(a for a, text in gguf.MODEL_ARCH_NAMES.items() if text == spec.architecture)
    names = gguf.get_tensor_name_map(architecture, spec.config["num_hidden_layers"])
    for name, stored in tensors.items():
        target = names.get_name(name.replace("dt_bias", "dt_proj.bias"), try_suffixes=(".weight", ".bias"))
        add_tensor(w, name if name.startswith("blk.") else target, converted(spec, name, stored).contiguous())
    finish(w)


def add_tensor(w: Any, name: str, t: Any) -> None:
    if t.dim() != 2:
        w.add_tensor(name, t.float().numpy())
    elif t.dtype == torch.bfloat16:
        w.add_tensor(name, t.view(torch.uint8).numpy(), raw_dtype=gguf.GGMLQuantizationType.BF16)
    else:
        w.add_tensor(name, t.numpy())


def finish(w: Any) -> None:
    w.write_header_to_file()
    w.write_kv_data_to_file()
    w.write_tensors_to_file()
    w.close()
