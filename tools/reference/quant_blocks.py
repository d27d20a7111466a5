"""Record what the gguf package and llama.cpp make of seeded blocks, for internal/base/quant.

Usage: quant_blocks.py PATH/TO/libggml-base.so
"""

import argparse
import base64
import ctypes
import hashlib
import json
from pathlib import Path

import numpy as np
import torch
from gguf.constants import GGML_QUANT_SIZES, GGMLQuantizationType
from gguf.quants import dequantize, quantize
from numpy.typing import NDArray

OUTPUT = Path(__file__).resolve().parents[2] / "internal/base/quant/testdata/blocks.json"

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
    "Q2_K": [80, 82],
    "Q3_K": [108],
    "IQ4_NL": [0],
    "IQ4_XS": [0],
    "IQ3_S": [0],
    "IQ3_XXS": [0],
    "IQ2_S": [0],
    "IQ2_XS": [0],
    "IQ2_XXS": [0],
    "IQ1_S": [0],
    "IQ1_M": [54],
    "MXFP4": [],
    "NVFP4": [],
    "TQ1_0": [52],
    "TQ2_0": [64],
    "Q1_0": [0],
    "Q2_0": [0],
    "PQ2_0": [0],
    "PTQ1_0": [26],
    "FP8": [2],
}

# Weights and bytes in a block of the types that the gguf package does not decode.
OTHER_SIZES = {"Q1_0": (128, 18), "Q2_0": (64, 18), "PQ2_0": (128, 34), "PTQ1_0": (128, 28), "FP8": (64, 68)}
FLOATS = ("F32", "F16", "BF16")
ROUNDED = (*FLOATS, "Q4_0", "Q4_1", "Q5_0", "Q5_1", "Q8_0")
SEARCHED = ("Q4_K", "Q5_K", "Q6_K")

# Enough to reach every point of every grid.
BLOCKS = 1024


def encode(data: NDArray[np.generic]) -> str:
    return base64.b64encode(data.tobytes()).decode()


def random_blocks(name: str) -> NDArray[np.uint8]:
    """The Go test draws the same bytes, so that only the digest of their values is kept."""
    size = (OTHER_SIZES.get(name) or GGML_QUANT_SIZES[GGMLQuantizationType[name]])[1]
    stream = hashlib.shake_128(name.encode()).digest(BLOCKS * size)
    blocks = np.frombuffer(stream, dtype=np.uint8).reshape(BLOCKS, size).copy()
    for offset in HALVES[name]:
        blocks[:, offset + 1] &= 0xBF
    return blocks


def ggml_decode(library: ctypes.CDLL, name: str, blocks: NDArray[np.uint8], weights: int) -> NDArray[np.float32]:
    values = np.zeros((len(blocks), weights), dtype=np.float32)
    library["dequantize_row_" + name.lower().replace("_k", "_K")](
        ctypes.c_void_p(blocks.ctypes.data), ctypes.c_void_p(values.ctypes.data), ctypes.c_int64(values.size)
    )
    return values


def scaled(levels: NDArray[np.int64], halves: NDArray[np.uint8]) -> NDArray[np.float32]:
    return levels.astype(np.float32) * halves.copy().view(np.float16).astype(np.float32)


def decode(library: ctypes.CDLL, name: str, blocks: NDArray[np.uint8]) -> NDArray[np.float32]:
    """Prism's three types are in neither library, so they follow its description of each weight."""
    if name in ("Q2_0", "PQ2_0"):
        j = np.arange(OTHER_SIZES[name][0])
        return scaled((blocks[:, 2 + j // 4] >> 2 * (j % 4) & 3) - 1, blocks[:, :2])
    if name == "PTQ1_0":
        places = [(j % 16, j // 16) for j in range(80)]
        places += [(16 + j % 8, j // 8) for j in range(40)] + [(24 + j % 2, j // 2) for j in range(8)]
        byte, digit = np.array(places).T
        return scaled((blocks[:, byte] * 3**digit % 256 * 3 >> 8) - 1, blocks[:, 26:])
    if name == "FP8":
        floats = torch.from_numpy(blocks[:, 4:].copy()).view(torch.float8_e4m3fn).float().numpy()
        return np.asarray(floats * blocks[:, :4].copy().view(np.float32))
    if name == "Q1_0":
        return ggml_decode(library, name, blocks, OTHER_SIZES[name][0])
    with np.errstate(over="ignore"):  # MXFP4's largest exponents
        values: NDArray[np.float32] = dequantize(blocks, GGMLQuantizationType[name])
    if name not in FLOATS and values.tobytes() != ggml_decode(library, name, blocks, values.shape[1]).tobytes():
        raise SystemExit(f"the gguf package and ggml disagree on {name}")
    return values


def digest(values: NDArray[np.float32]) -> str:
    bits = np.where(np.isnan(values), np.uint32(0x7FC00000), values.view(np.uint32))
    return hashlib.sha256(bits.tobytes()).hexdigest()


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
    types: dict[str, dict[str, str | float | list[int]]] = {}
    for name, halves in HALVES.items():
        types[name] = {"halves": halves, "decodedDigest": digest(decode(library, name, random_blocks(name)))}
        if name in SEARCHED:
            types[name]["typicalError"] = llama_cpp_error(library, name, typical.astype(np.float32))
        if name in ROUNDED:
            types[name]["encodedEdges"] = encode(quantize(edges, GGMLQuantizationType[name]))
    fixture = {"edges": encode(edges), "typical": encode(typical), "types": types}
    OUTPUT.parent.mkdir(exist_ok=True)
    OUTPUT.write_text(json.dumps(fixture, indent=1) + "\n")


if __name__ == "__main__":
    main()
