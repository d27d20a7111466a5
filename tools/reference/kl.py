"""Compares idem's and llama.cpp's KL divergence from transformers' float32 model, on the same GGUF files."""

import argparse
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import torch
import transformers

import engines

POSITIONS = 512  # from the start of each text
LIMIT = 1.1


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--libllama", type=Path, required=True)
    parser.add_argument("--folder", type=Path, required=True, help="the float model")
    parser.add_argument("--gguf", type=Path, nargs="+", required=True)
    parser.add_argument("--text", type=Path, nargs="+", required=True)
    parser.add_argument("--batch", type=int, default=16, help="llama.cpp's; see engines.LlamaCpp")
    args = parser.parse_args()
    tokenizer = transformers.AutoTokenizer.from_pretrained(args.folder)
    model = transformers.AutoModelForCausalLM.from_pretrained(args.folder, dtype=torch.float32)
    runners: tuple[Callable[[Path, list[int]], Any], ...] = (engines.idem, engines.LlamaCpp(args.libllama, args.batch))
    divergences: dict[Path, tuple[list[float], list[float]]] = {path: ([], []) for path in args.gguf}
    for text in args.text:
        tokens = tokenizer.encode(text.read_text())[:POSITIONS]
        with torch.no_grad():
            reference = engines.log_softmax(model(torch.tensor([tokens])).logits[0].numpy())
        probabilities = np.exp(reference)
        for path, both in divergences.items():
            for run, values in zip(runners, both, strict=True):
                values.extend((probabilities * (reference - run(path, tokens))).sum(-1))
    ratios = []
    for path, (ours, theirs) in divergences.items():
        ratios.append(np.mean(ours) / np.mean(theirs))
        means = f"idem {np.mean(ours):.6f}, llama.cpp {np.mean(theirs):.6f}"
        print(f"{path.name}: {len(ours)} positions, {means}, ratio {ratios[-1]:.3f}")
    if not all(ratio <= LIMIT for ratio in ratios):
        raise SystemExit(f"a ratio is over {LIMIT}")


if __name__ == "__main__":
    main()
