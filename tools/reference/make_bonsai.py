"""Writes tiny Bonsai files: Qwen3.5 with ternary matrices in a rotated basis.

Their reference is transformers on the plain matrices that the stored ones stand for.
"""

from typing import Any

import numpy as np
import torch

import tiny_gguf
import tiny_tokenizer
from large_specs import BONSAI, BONSAI_TIED
from make_fixtures import ROOT, load_plain, seeded, write_log_probabilities
from tiny_specs import VOCABULARY, Spec
from tiny_weights import random_tensors

PQ2_0, PTQ1_0 = 142, 143  # ids that the gguf package lacks
BLOCK = 128
ROTATION = 64  # several runs in every row
EMBEDDING = "token_embd.weight"


def hadamard(rows: Any) -> Any:
    signs = np.array([[(-1) ** (i & j).bit_count() for j in range(ROTATION)] for i in range(ROTATION)])
    return (rows.reshape(-1, ROTATION) @ signs / ROTATION**0.5).reshape(rows.shape)


def ternary(rows: Any) -> Any:
    """Rounds each block to -d, 0 and d, for a d that float16 holds."""
    blocks = rows.reshape(-1, BLOCK)
    d = (1.25 * blocks.std(1, keepdims=True)).astype(np.float16).astype(np.float64)
    return (np.rint(blocks / d).clip(-1, 1) * d).reshape(rows.shape)


def encode(rows: Any, kind: int) -> Any:
    blocks = rows.reshape(-1, BLOCK)
    d = np.abs(blocks).max(1, keepdims=True).astype("<f2").view(np.uint8)
    digits = np.sign(blocks).astype(int) + 1
    if kind == PQ2_0:
        return np.hstack([d, digits.reshape(-1, 32, 4) @ 4 ** np.arange(4)]).astype(np.uint8)
    # Each run of weights fills `width` bytes one digit at a time, from the highest of five.
    numbers = [
        3 ** np.arange(4, -1, -1)[: run.shape[1] // width] @ run.reshape(len(run), -1, width)
        for run, width in zip(np.split(digits, [80, 120], 1), (16, 8, 2), strict=True)
    ]
    return np.hstack([-(-256 * np.hstack(numbers) // 243), d]).astype(np.uint8)


def add_rotation(w: Any, spec: Spec, signs: dict[int, Any], names: list[str]) -> None:
    p, tied = "prism.hadamard.", spec.config["tie_word_embeddings"]
    w.add_uint32(p + "version", 2 if tied else 1)
    w.add_string(p + "transform", "normalized-sylvester-walsh-hadamard")
    w.add_string(p + "axis", "input-last-dimension")
    w.add_uint32(p + "block_size", ROTATION)
    w.add_string(p + "sign_mode", "explicit" if signs else "identity")
    w.add_array(p + "sign_widths", list(signs))
    w.add_array(p + "sign_values", [int(sign) for vector in signs.values() for sign in vector])
    w.add_array(p + "weight_names", [name for name in names if name != EMBEDDING])
    w.add_array(p + "inverse_weight_names", [EMBEDDING])
    if tied:
        w.add_bool(p + "tied_output", True)
    else:
        w.add_bool(p + "gdn_v_grouped", True)


def write(spec: Spec, files: dict[str, int]) -> None:
    """The untied model has the release's settings. The tied one has no signs, and GGUF's order of value heads."""
    rng, tokenizer = seeded(spec), tiny_tokenizer.train(spec.pre_tokenizer)
    plain, stored, like_release = random_tensors(spec, rng), {}, not spec.config["tie_word_embeddings"]
    large = [name for name, t in plain.items() if t.dim() == 2 and len(t) > spec.config["linear_num_value_heads"]]
    widths = sorted({plain[name].shape[1] for name in large})
    signs = {width: rng.choice([-1, 1], width) for width in widths if like_release}
    for name in large:
        order = torch.arange(plain[name].shape[1])
        if "out_proj" in name and not like_release:
            order = tiny_gguf.tile_value_heads(spec, order, 0)
        s = signs.get(len(order), 1)
        rotated = ternary(hadamard(s * plain[name][:, order].double().numpy()))
        plain[name] = torch.from_numpy(s * hadamard(rotated))[:, order.argsort()].float()
        # Rows take GGUF's order; the columns have theirs already.
        rows = torch.from_numpy(rotated)
        stored[tiny_gguf.gguf_name(spec, name)] = rows if "out_proj" in name else tiny_gguf.converted(spec, name, rows)
    for file, kind in files.items():
        w, named = tiny_gguf.start(ROOT / f"{file}.gguf", spec, plain, tokenizer)
        add_rotation(w, spec, signs, list(stored))
        for name, t in named.items():
            if name in stored:
                # As int8, since the writer would look up the size of a block of uint8.
                w.add_tensor(name, encode(stored[name].numpy(), kind).view(np.int8), t.shape, kind)
            else:
                tiny_gguf.add_tensor(w, name, t)
        tiny_gguf.finish(w)
    write_log_probabilities(spec.name, load_plain(spec, plain), rng.integers(0, VOCABULARY, spec.positions))


def main() -> None:
    write(BONSAI, {"bonsai": PQ2_0, "bonsai-ptq": PTQ1_0})
    write(BONSAI_TIED, {"bonsai-tied": PQ2_0})


if __name__ == "__main__":
    main()
