"""Record what the gguf package and llama.cpp make of seeded blocks, for internal/quant.

Usage: quant_blocks.py PATH/TO/libggml-base.so
"""

import argparse
import base64
import ctypes
import json
from pathlib import Path

import numpy as np
from gguf.constants import GGML_QUANT_SIZES, GGMLQuantizationType
from gguf.quants import dequantize, quantize
from numpy.typing import NDArray

OUTPUT = Path(__file__).resolve().parents[2] / "internal/quant/testdata/blocks.json"

# The offsets of the 16-bit floats in a block, which random bytes must leave finite.
HALVES = {
    "F32": [2],
    "F16": [0],
    "BF16": [0],
    "Q4_0": [0],
    "Q4_1": [0, 2],
    "Q5_0": [0],
    "Q5_1": [0, 2],
    "Q8_0": [0],
    "Q4_K": [0, 2],
    "Q5_K": [0, 2],
    "Q6_K": [208],
}


def encode(data: NDArray[np.generic]) -> str:
    return base64.b64encode(data.tobytes()).decode()


def random_blocks(rng: np.random.Generator, name: str) -> NDArray[np.uint8]:
    weights, size = GGML_QUANT_SIZES[GGMLQuantizationType[name]]
    count = {1: 64, 32: 6, 256: 3}[weights]
    blocks = rng.integers(0, 256, (count, size), dtype=np.uint8)
    for offset in HALVES[name]:
        blocks[:, offset + 1] &= 0xFB
    return blocks


def edge_weights(rng: np.random.Generator) -> NDArray[np.float32]:
    """Blocks of 32 that decide ties, signs and the ends of the F16 range."""
    ramp = np.arange(32) - 16.0
    blocks = [
        np.zeros(32),
        np.full(32, 0.37),
        np.concatenate([[127.0], ramp[1:] + 0.5]),
        ramp / 2,
        np.concatenate([[3.0, -3.0], rng.uniform(-1, 1, 30)]),
        rng.uniform(1, 2, 32),
        rng.uniform(-2, -1, 32),
        *(rng.normal(0, spread, 32) for spread in (1e-7, 1e-5, 1e-3, 0.02, 0.02, 1, 1, 50, 1e4)),
    ]
    return np.concatenate(blocks).astype(np.float32)


def typical_weights(rng: np.random.Generator) -> NDArray[np.float16]:
    """Heavy-tailed values whose spread varies from run to run, as trained weights do."""
    spread = rng.lognormal(-4, 0.3, (128, 1))
    return (rng.standard_t(6, (128, 32)) * spread).astype(np.float16).ravel()


def llama_cpp_error(library: ctypes.CDLL, name: str, weights: NDArray[np.float32]) -> float:
    """The squared error of the encoder that llama-quantize uses without an importance matrix."""
    kind = GGMLQuantizationType[name]
    block, size = GGML_QUANT_SIZES[kind]
    blocks = np.zeros(weights.size // block * size, dtype=np.uint8)
    library[f"quantize_row_q{name[1:]}_ref"](
        ctypes.c_void_p(weights.ctypes.data),
        ctypes.c_void_p(blocks.ctypes.data),
        ctypes.c_int64(weights.size),
    )
    return float(np.sum((dequantize(blocks, kind).astype(np.float64) - weights) ** 2))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("library", help="llama.cpp's libggml-base")
    library = ctypes.CDLL(parser.parse_args().library)
    rng = np.random.default_rng(1)
    edges, typical = edge_weights(rng), typical_weights(rng)
    types: dict[str, dict[str, str | float]] = {}
    for name in HALVES:
        kind = GGMLQuantizationType[name]
        blocks = random_blocks(rng, name)
        types[name] = {"blocks": encode(blocks), "decoded": encode(dequantize(blocks, kind))}
        if name.endswith("_K"):
            types[name]["typicalError"] = llama_cpp_error(library, name, typical.astype(np.float32))
        else:
            types[name]["encodedEdges"] = encode(quantize(edges, kind))
    fixture = {"edges": encode(edges), "typical": encode(typical), "types": types}
    OUTPUT.parent.mkdir(exist_ok=True)
    OUTPUT.write_text(json.dumps(fixture, indent=1) + "\n")


if __name__ == "__main__":
    main()
