"""Trains a toy hybrid with an MTP head, and DFlash and DFlash2 drafters for it, on one core in about a minute.

The language has words of 3 to 6 letters that share a small alphabet, and each word has one likely successor and
two unlikely ones. Training rounds differently on other CPUs, so a new run gives other weights that are as good.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
import transformers
from torch.nn.functional import cross_entropy

import drafters
import tiny_tokenizer
from make_fixtures import write_json, write_settings, write_weights
from tiny_specs import VOCABULARY

LETTERS, WORDS, LENGTH, DEPTH = range(64, 90), 20, 32, 7
SPEC = drafters.hybrid("toy", 2)
SECOND = {"conv_kernel_size": 2, "conv_group_size": 16, "selector_rank": 16, "selector_top_k": 8}


def corpus(rng: Any, texts: int) -> Any:
    words = [rng.choice(LETTERS, rng.integers(3, 7)) for _ in range(WORDS)]
    successors = [[(word + 1) % WORDS, *rng.integers(WORDS, size=2)] for word in range(WORDS)]
    rows = []
    for _ in range(texts):
        word, row = rng.integers(WORDS), []
        for turn in rng.choice(3, LENGTH, p=[0.8, 0.15, 0.05]):
            row += list(words[word])
            word = successors[word][turn]
        rows.append(row[rng.integers(6) :][:LENGTH])
    return torch.tensor(rows)


def train(name: str, model: Any, steps: int, loss_of: Callable[[], Any]) -> None:
    optimiser = torch.optim.AdamW(model.parameters(), fused=True)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimiser, 1e-2, total_steps=steps, pct_start=0.1)
    for _ in range(steps):
        loss = loss_of()
        optimiser.zero_grad()
        loss.backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 1)
        optimiser.step()
        schedule.step()
    model.requires_grad_(False)
    print(f"{name}: loss {loss.item():.2f}", flush=True)


def miss(logits: Any, tokens: Any) -> Any:
    return cross_entropy(logits.flatten(0, 1), tokens.flatten())


def main() -> None:
    torch.set_num_threads(1)
    torch.manual_seed(0)
    texts = corpus(np.random.default_rng(0), 1024)
    target = transformers.Qwen3_5ForCausalLM(transformers.Qwen3_5TextConfig(**SPEC.config, vocab_size=VOCABULARY))
    embed, lm_head = target.model.embed_tokens, target.lm_head

    def target_loss() -> Any:
        batch = texts[torch.randint(len(texts), (16,))]
        return miss(target(batch, use_cache=False).logits[:, :-1], batch[:, 1:])

    train("target", target, 300, target_loss)
    streams, normed = drafters.run_target(target, texts)
    head = drafters.new_mtp(target.config)

    def mtp_loss() -> Any:
        rows = torch.randint(len(texts), (12,))
        once = drafters.run_mtp(head, normed[rows, :-3], embed(texts[rows, 1:-2]))
        twice = drafters.run_mtp(head, once, embed(texts[rows, 2:-1]))  # as a chain feeds it
        return miss(lm_head(once), texts[rows, 2:-1]) + miss(lm_head(twice), texts[rows, 3:])

    train("MTP", head, 250, mtp_loss)
    folder = drafters.ROOT / SPEC.name
    folder.mkdir(parents=True, exist_ok=True)
    write_weights(folder, SPEC, drafters.stored(target) | drafters.stored(head, "mtp."))
    write_settings(folder, SPEC, tiny_tokenizer.train(SPEC.pre_tokenizer))
    write_json(drafters.ROOT / "toy-prompts.json", texts[:8, :8].tolist())

    for name, own in ("toy-dflash", {}), ("toy-dflash2", SECOND):
        window = {"layer_types": ["sliding_attention"], "use_sliding_window": True, "sliding_window": 12}
        config = drafters.dflash_config(2, 1, own | {"target_layer_ids": [0, 1]}, is_causal=False, **window)
        model = drafters.new_dflash(config)
        for key, parameter in model.named_parameters():
            if key.endswith("base_kernel"):  # starts as the identity
                parameter.data.zero_()[:, 0] = 1

        def block_loss(model: Any = model) -> Any:
            rows, at = torch.randint(len(texts), (48,)), int(torch.randint(4, 16, ()))
            hidden = drafters.run_dflash(model, target, [s[rows, :at] for s in streams], texts[rows, at], DEPTH)
            logits, wanted = lm_head(hidden), texts[rows, at + 1 : at + 1 + DEPTH]
            if (selector := getattr(model, "candidate_selector", None)) is None:
                return miss(logits, wanted)
            before = selector.predecessor_codebook(texts[rows, at : at + DEPTH]) * selector.hidden_projection(hidden)
            return miss(logits, wanted) + miss(logits + before @ selector.successor_codebook.weight.T, wanted)

        train(name, model, 600, block_loss)
        drafters.write_dflash(drafters.ROOT / name, config, model)


if __name__ == "__main__":
    main()
