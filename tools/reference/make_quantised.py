"""Writes tiny models of random NVFP4 and FP8 codes, as each producer stores them.

Their reference is transformers on the weights that the compressed-tensors and gguf packages decode.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import gguf
import numpy as np
import torch
from compressed_tensors.compressors.nvfp4.helpers import unpack_fp4_from_uint8
from compressed_tensors.quantization import QuantizationArgs
from compressed_tensors.quantization.lifecycle.forward import dequantize

import margins
import tiny_gguf
import tiny_tokenizer
from large_specs import BF16, experts
from make_fixtures import ROOT, load_plain, seeded, write_folder, write_json, write_log_probabilities
from tiny_specs import Spec, sizes
from tiny_weights import random_tensors

# Given a generator, the last part of a layer's name and its shape: its tensors by suffix, and the weights they mean.
Quantiser = Callable[[Any, str, tuple[int, int]], tuple[dict[str, Any], Any]]

E4M3 = torch.float8_e4m3fn
NVFP4 = {"num_bits": 4, "type": "float", "strategy": "tensor_group", "group_size": 16}
STRATEGIES = {"q": "tensor", "k": "channel", "v": "tensor", "o": "channel", "gate": "block", "down": "block"}
MODELOPT_NAMES = {"tensor": "FP8", "channel": "FP8_PER_CHANNEL_PER_TOKEN", "block": "FP8_PB_WO"}
TILE, SMALL_TILE = [128, 128], [32, 64]
MODELOPT = {"producer": {"name": "modelopt", "version": "0.37.0"}}


def one_layer(name: str, mlp: int, routed: bool = False, **rest: Any) -> Spec:
    config = sizes(1, 64, mlp, 2, 1, model_type="qwen3_moe" if routed else "qwen3", head_dim=32, **rest)
    config |= {"max_position_embeddings": 4096, "tie_word_embeddings": True, "rope_theta": 1e4}
    if routed:
        return Spec(
            name, "qwen3moe", "qwen2", config | experts(3, 2, mlp) | {"norm_topk_prob": True}, BF16, positions=12
        )
    return Spec(name, "qwen3", "qwen2", config, BF16, positions=12)


def spread(rng: Any, shape: Any) -> Any:
    """Scales far enough apart that taking a neighbour's shows."""
    return torch.from_numpy(np.asarray(2 ** rng.uniform(-1.5, 1, shape))).float()


def nvfp4(divides: bool, rng: Any, _: str, shape: tuple[int, int]) -> tuple[dict[str, Any], Any]:
    rows, cols = shape
    codes = torch.from_numpy(rng.integers(0, 256, (rows, cols // 2), np.uint8))
    scales, divisor = (64 * spread(rng, (rows, cols // 16))).to(E4M3), 64 * 3 * cols**0.5 / spread(rng, 1)
    values = unpack_fp4_from_uint8(codes, rows, cols, torch.float32)
    weights = dequantize(values, scales.float(), args=QuantizationArgs(**NVFP4), global_scale=divisor)
    if divides:
        parts = {"weight_packed": codes, "weight_global_scale": divisor, "input_global_scale": spread(rng, 1)}
    else:
        parts = {"weight": codes, "weight_scale_2": 1 / divisor[0], "input_scale": spread(rng, ())}
    return parts | {"weight_scale": scales}, weights


def fp8_arguments(strategy: str, tile: list[int]) -> dict[str, Any]:
    return {
        "num_bits": 8,
        "type": "float",
        "strategy": strategy,
        "block_structure": tile if strategy == "block" else None,
    }


def fp8(producer: str, tile: list[int], rng: Any, layer: str, shape: tuple[int, int]) -> tuple[dict[str, Any], Any]:
    (rows, cols), strategy = shape, "block" if producer == "qwen" else STRATEGIES[layer]
    grid = {"tensor": (1,), "channel": (rows, 1), "block": (-(-rows // tile[0]), -(-cols // tile[1]))}[strategy]
    codes = torch.from_numpy(rng.normal(0, 100, shape).clip(-448, 448)).to(E4M3)
    scales = spread(rng, grid) / (100 * cols**0.5)
    if producer == "compressed":
        scales = scales.bfloat16()
    weights = dequantize(codes.float(), scales.float(), args=QuantizationArgs(**fp8_arguments(strategy, tile)))
    if producer == "modelopt":
        scales = scales[:, None, :, None].clone() if strategy == "block" else scales.squeeze()
    return {"weight": codes, "weight_scale_inv" if producer == "qwen" else "weight_scale": scales}, weights.contiguous()


def projections(tensors: dict[str, Any]) -> dict[str, str]:
    """Maps the layers to quantise to their short names. `up_proj` is left alone outside of experts."""
    layers = [name.removesuffix(".weight") for name in tensors if name.endswith("_proj.weight")]
    return {p: p.rsplit(".")[-1].removesuffix("_proj") for p in layers if not p.endswith("mlp.up_proj")}


def record(spec: Spec, plain: dict[str, Any], rng: Any) -> None:
    model = load_plain(spec, plain)
    write_log_probabilities(spec.name, model, margins.clear_sequence(model, rng, spec.positions, {}))


def write_safetensors(spec: Spec, quantise: Quantiser) -> None:
    rng = seeded(spec)
    plain = random_tensors(spec, rng)
    stored = dict(plain)
    for p, layer in projections(plain).items():
        parts, plain[p + ".weight"] = quantise(rng, layer, stored.pop(p + ".weight").shape)
        stored |= {f"{p}.{suffix}": t for suffix, t in parts.items()}
    write_folder(ROOT / spec.name, spec, stored, tiny_tokenizer.train(spec.pre_tokenizer))
    record(spec, plain, rng)


def write_gguf(spec: Spec) -> None:
    rng, kind = seeded(spec), gguf.GGMLQuantizationType.NVFP4
    plain = random_tensors(spec, rng)
    stored = dict(plain)
    for p in projections(plain):
        rows, cols = plain[p + ".weight"].shape
        scales = (64 * spread(rng, (rows, cols // 64, 4))).to(E4M3).view(torch.uint8).numpy()
        blocks = np.dstack([scales, rng.integers(0, 256, (rows, cols // 64, 32), np.uint8)]).reshape(rows, -1)
        factor = spread(rng, ()) / (64 * 3 * cols**0.5)
        plain[p + ".weight"] = factor * torch.from_numpy(gguf.quants.dequantize(blocks, kind))
        stored |= {p + ".weight": torch.from_numpy(blocks), p + ".scale": factor, p + ".input_scale": spread(rng, ())}
    w, named = tiny_gguf.start(ROOT / f"{spec.name}.gguf", spec, stored, tiny_tokenizer.train(spec.pre_tokenizer))
    for name, t in named.items():
        if t.dtype == torch.uint8:
            w.add_tensor(name, t.numpy(), raw_dtype=kind)
        else:
            tiny_gguf.add_tensor(w, name, torch.atleast_1d(t))
    tiny_gguf.finish(w)
    record(spec, plain, rng)


def compressed(form: str, groups: dict[str, dict[str, Any]]) -> dict[str, Any]:
    """`groups` maps a target to the arguments of its weights."""
    listed = {f"group_{i}": {"targets": [target], "weights": w} for i, (target, w) in enumerate(groups.items())}
    ignore = ["lm_head", "re:.*mlp.gate$", "re:.*mlp.up_proj$"]
    return {"quant_method": "compressed-tensors", "format": form, "config_groups": listed, "ignore": ignore}


def main() -> None:
    torch.set_grad_enabled(False)
    write_gguf(one_layer("nvfp4", 64, routed=True))

    write_safetensors(one_layer("nvfp4-modelopt", 128), partial(nvfp4, False))
    algorithm = {"quant_algo": "NVFP4", "group_size": 16, "exclude_modules": ["lm_head", "*mlp.up_proj"]}
    write_json(ROOT / "nvfp4-modelopt" / "hf_quant_config.json", MODELOPT | {"quantization": algorithm})

    config = compressed("nvfp4-pack-quantized", {"Linear": NVFP4})
    write_safetensors(one_layer("nvfp4-compressed", 64, routed=True, quantization_config=config), partial(nvfp4, True))

    layers = {
        f"model.layers.0.{'self_attn' if len(layer) == 1 else 'mlp'}.{layer}_proj": {"quant_algo": MODELOPT_NAMES[how]}
        for layer, how in STRATEGIES.items()
    }
    config = MODELOPT | {"quant_method": "modelopt", "quant_algo": "MIXED_PRECISION", "quantized_layers": layers}
    write_safetensors(one_layer("fp8-modelopt", 256, quantization_config=config), partial(fp8, "modelopt", TILE))

    groups = {rf"re:.*\.{layer}_proj$": fp8_arguments(how, SMALL_TILE) for layer, how in STRATEGIES.items()}
    spec = one_layer("fp8-compressed", 128, quantization_config=compressed("float-quantized", groups))
    write_safetensors(spec, partial(fp8, "compressed", SMALL_TILE))

    config = {"quant_method": "fp8", "fmt": "e4m3", "activation_scheme": "dynamic", "weight_block_size": TILE}
    write_safetensors(one_layer("fp8-qwen", 192, quantization_config=config), partial(fp8, "qwen", TILE))


if __name__ == "__main__":
    main()
