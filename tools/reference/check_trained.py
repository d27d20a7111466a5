"""Compares idem's log-probabilities on a trained model with those of transformers in float32."""

import argparse
from pathlib import Path

import numpy as np
import torch
import transformers

import engines

LIMIT = 0.02


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--folder", type=Path, required=True, help="the float model")
    parser.add_argument("--text", type=Path, required=True)
    parser.add_argument("--positions", type=int, default=128, help="from the start of the text")
    args = parser.parse_args()
    tokens = transformers.AutoTokenizer.from_pretrained(args.folder).encode(args.text.read_text())[: args.positions]
    ours = engines.idem(args.folder, tokens)  # first, so that the two never hold the weights at once
    model = transformers.AutoModelForCausalLM.from_pretrained(args.folder, dtype=torch.float32)
    with torch.no_grad():
        reference = engines.log_softmax(model(torch.tensor([tokens])).logits[0].numpy())
    errors = np.abs(ours - reference).max(-1)
    divergence = (np.exp(reference) * (reference - ours)).sum(-1).mean()
    same = (ours.argmax(-1) == reference.argmax(-1)).sum()
    print(f"{len(tokens)} positions: worst error {errors.max():.4f} at {errors.argmax()}, mean {errors.mean():.4f}")
    print(f"worst error above a probability of 1e-6: {np.abs(ours - reference)[reference > np.log(1e-6)].max():.4f}")
    print(f"mean KL divergence {divergence:.1e}; the same likeliest token at {same}")
    if not errors.max() <= LIMIT:
        raise SystemExit(f"the error is over {LIMIT}")


if __name__ == "__main__":
    main()
