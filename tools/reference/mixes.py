"""Compares idem with llama.cpp on the mixes that llama-quantize writes.

Both are measured by their KL divergence from the float model, and idem also from llama.cpp. The model's rows
must be whole blocks of 256, or llama-quantize falls back to other types.
"""

import argparse
import collections
import subprocess
import tempfile
from pathlib import Path
from typing import Any

import gguf
import numpy as np
import tokenizers

import engines

MIXES = (
    "Q2_K Q3_K_M Q4_K_M IQ4_NL IQ4_XS IQ3_M IQ3_XXS IQ2_M IQ2_XS IQ2_XXS IQ1_M IQ1_S TQ1_0 TQ2_0 Q1_0"
    " Q8_0:mxfp4 Q8_0:nvfp4"
)
LIMIT = 1.1


def divergence(reference: Any, other: Any) -> float:
    return float((np.exp(reference) * (reference - other)).sum(-1).mean())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--libllama", type=Path, required=True)
    parser.add_argument("--quantize", type=Path, required=True, help="llama-quantize")
    parser.add_argument("--gguf", type=Path, required=True, help="the float model")
    parser.add_argument("--imatrix", type=Path, required=True, help="what llama-imatrix wrote for it")
    parser.add_argument("--tokenizer", type=Path, required=True, help="its tokenizer.json")
    parser.add_argument("--text", type=Path, required=True)
    parser.add_argument("--positions", type=int, default=128)
    parser.add_argument("mixes", nargs="*", default=MIXES.split(), help="MIX, or MIX:TYPE to give the MLPs that type")
    args = parser.parse_args()
    tokens = tokenizers.Tokenizer.from_file(str(args.tokenizer)).encode(args.text.read_text()).ids[: args.positions]
    llama_cpp = engines.LlamaCpp(args.libllama, 16)
    reference = llama_cpp(args.gguf, tokens)
    failed = []
    for mix in args.mixes:
        recipe, _, mlp = mix.partition(":")
        with tempfile.NamedTemporaryFile(suffix=".gguf") as file:
            override = ["--tensor-type", f"ffn_={mlp}"] if mlp else []
            command = [args.quantize, "--imatrix", args.imatrix, *override, args.gguf, file.name, recipe]
            subprocess.run(command, check=True, capture_output=True)
            types = collections.Counter(t.tensor_type.name for t in gguf.GGUFReader(file.name).tensors)
            ours, theirs = engines.idem(Path(file.name), tokens), llama_cpp(Path(file.name), tokens)
        noise, apart = divergence(reference, theirs), divergence(theirs, ours)
        ratio = divergence(reference, ours) / noise
        print(f"{mix}: llama.cpp {noise:.4f}, ratio {ratio:.3f}, apart {apart:.5f}; {dict(types)}", flush=True)
        if not (ratio <= LIMIT and apart < noise):
            failed.append(mix)
    if failed:
        raise SystemExit(f"beyond the quantisation noise: {', '.join(failed)}")


if __name__ == "__main__":
    main()
