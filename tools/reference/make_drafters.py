"""Writes the random drafters in testdata/drafters, their target, and what the references make of them in float64.

NAME.drafts holds the int32 length and tokens of a sequence, and then some drafts. Each is the int32 number of
tokens that it follows, its depth and its tokens, then for each a float32 row of the log-probabilities that it
was drawn from, with -inf for a token that was no candidate.
"""

import re
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import gguf
import numpy as np
import torch
import transformers

import drafters
import tiny_gguf
import tiny_tokenizer
from drafters import MASK, ROOT, WIDTH
from make_fixtures import write_folder, write_json
from tiny_specs import VOCABULARY
from tiny_weights import random_tensors

LAYERS = 5
SPEC = drafters.hybrid("target", LAYERS)
# Tokens before a draft and its depth: the shortest context, and blocks and windows that cross pages and segments.
CASES = [(2, 7), (63, 3), (510, 4), (530, 7), (1031, 1)]
SECOND = {"conv_kernel_size": 3, "conv_group_size": 8, "selector_rank": 12, "selector_top_k": 6}


def windowed(size: int, *kinds: str) -> dict[str, Any]:
    return {"use_sliding_window": True, "sliding_window": size, "layer_types": [k + "_attention" for k in kinds]}


CONFIGS = {
    "dflash": drafters.dflash_config(
        LAYERS, 3, {"input_embedding_scale": 2.5, "output_multiplier": 1.5, "final_logit_softcapping": 5.0}
    ),
    "dflash-causal": drafters.dflash_config(LAYERS, 2, {"target_layer_ids": [4, 0]}, **windowed(20, "sliding", "full")),
    "dflash-window": drafters.dflash_config(
        LAYERS, 1, {"target_layer_ids": [3]}, is_causal=False, **windowed(100, "sliding")
    ),
    "dflash2": drafters.dflash_config(
        LAYERS,
        2,
        SECOND | {"target_layer_ids": [0, 2, 3], "output_multiplier": 0.75},
        is_causal=False,
        no_rope_layers=[1],
        **windowed(6, "sliding", "full"),
    ),
}

GGUF_NAMES = {
    "^layers": "blk",
    "^norm": "output_norm",
    "hidden_norm": "enc.output_norm",
    "input_layernorm": "attn_norm",
    "post_attention_layernorm": "ffn_norm",
    r"self_attn\.o_proj": "attn_output",
    r"self_attn\.(.)_proj": r"attn_\1",
    r"self_attn\.": "attn_",
    r"mlp\.(\w+)_proj": r"ffn_\1",
    "attention_conv": "attn_conv",
    "mlp_conv": "ffn_conv",
    r"\.base_kernel": "_base",
    r"\.kernel_projection": "_proj",
    r"candidate_selector\.hidden_projection": "selector_hidden",
    r"candidate_selector\.(\w+)_codebook": r"selector_\1.weight",
}
GGUF_KEYS = {
    "input_embedding_scale": "embedding_scale",
    "output_multiplier": "logit_scale",
    "final_logit_softcapping": "final_logit_softcapping",
}


def randomise(model: Any, rng: Any, gain: float) -> Any:
    """Gives matrices unit gain, so that every block moves the result, and values that bfloat16 holds."""
    for name, p in model.named_parameters():
        centre, spread = {1: (gain, 0.2), 2: (0, p.shape[-1] ** -0.5), 3: (0, 0.6)}[p.dim()]
        values = rng.normal(centre, 0.7 if "codebook" in name else spread, p.shape)
        p.data = torch.from_numpy(values).bfloat16().double()
    return model.eval()


def write_target(rng: Any) -> tuple[Any, Any]:
    folder, tokenizer = ROOT / SPEC.name, tiny_tokenizer.train(SPEC.pre_tokenizer)
    tensors = random_tensors(SPEC, rng)
    head = randomise(drafters.new_mtp(transformers.Qwen3_5TextConfig(**SPEC.config, vocab_size=VOCABULARY)), rng, 0)
    tensors |= drafters.stored(head, "mtp.")
    write_folder(folder, SPEC, tensors, tokenizer)
    tiny_gguf.write(ROOT / f"{SPEC.name}.gguf", SPEC, tensors, tokenizer)
    return transformers.AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float64), head


def write_gguf(path: Path, config: dict[str, Any], model: Any) -> None:
    w = gguf.GGUFWriter(path, "dflash")
    tiny_gguf.add_sizes(w, replace(SPEC, architecture="dflash", config=config | {"max_position_embeddings": 4096}))
    w.add_mask_token_id(MASK)
    w.add_uint32("dflash.block_size", config["block_size"])
    w.add_array("dflash.target_layers", [layer + 1 for layer in model.target_layer_ids])
    for key, value in config["dflash_config"].items():
        if key in SECOND:
            w.add_uint32("dflash." + key, value)
        elif key in GGUF_KEYS:
            w.add_float32("dflash." + GGUF_KEYS[key], value)
    slides = [kind == "sliding_attention" for kind in config.get("layer_types", [])]
    if slides == [True]:  # the other way to say it
        w.add_uint32("dflash.attention.context_window", config["sliding_window"])
    elif slides:
        w.add_sliding_window(config["sliding_window"])
        w.add_array("dflash.attention.sliding_window_pattern", slides)
    if "is_causal" in config:
        w.add_causal_attention(config["is_causal"])
    if "no_rope_layers" in config:
        w.add_array("dflash.attention.rope_pattern", [i not in config["no_rope_layers"] for i in range(len(slides))])
    for name, t in drafters.stored(model).items():
        for pattern, replacement in GGUF_NAMES.items():
            name = re.sub(pattern, replacement, name)
        tiny_gguf.add_tensor(w, name, t)
    tiny_gguf.finish(w)


def speculators_layout(config: dict[str, Any]) -> dict[str, Any]:
    layers, own = dict(config), dict(config["dflash_config"])
    for key in "architectures", "dflash_config", "num_target_layers", "is_causal":
        del layers[key]
    own["aux_hidden_state_layer_ids"] = [layer + 1 for layer in own.pop("target_layer_ids")]
    own |= {key: layers.pop(key) for key in ("block_size", "no_rope_layers")} | {"draft_vocab_size": VOCABULARY}
    return {"speculators_model_type": "dflash2", "transformer_layer_config": layers} | own


def mtp_draft(head: Any, target: Any, tokens: Any, depth: int) -> tuple[Any, Any]:
    hidden, rows = drafters.run_target(target, tokens[:, :-1])[1], []
    for _ in range(depth):
        newest = drafters.run_mtp(head, hidden, target.model.embed_tokens(tokens[:, 1:]))[:, -1:]
        rows.append(target.lm_head(newest))
        hidden, tokens = torch.cat([hidden, newest], 1), torch.cat([tokens, rows[-1].argmax(-1)], 1)
    return tokens[:, -depth:], torch.cat(rows, 1).log_softmax(-1)


def block_draft(model: Any, target: Any, tokens: Any, depth: int) -> tuple[Any, Any]:
    hidden = drafters.run_dflash(model, target, drafters.run_target(target, tokens[:, :-1])[0], tokens[:, -1], depth)
    if not hasattr(model, "propose"):
        logits = model.compute_logits(hidden, target.lm_head)
        return logits.argmax(-1), logits.log_softmax(-1)
    path, candidates, odds = model.propose(hidden, tokens[:, -1], target.lm_head, temperature=1)
    return path, torch.zeros(1, depth, VOCABULARY).scatter(-1, candidates, odds).log()


def record(path: Path, tokens: Any, draft: Callable[[Any, int], tuple[Any, Any]], cases: list[tuple[int, int]]) -> None:
    data = np.array([len(tokens), *tokens], "<i4").tobytes()
    for length, depth in cases:
        guesses, rows = draft(torch.from_numpy(tokens[:length])[None], depth)
        data += np.array([length, depth, *guesses[0]], "<i4").tobytes() + rows.numpy().astype("<f4").tobytes()
    path.write_bytes(data)


def write_block_drafter(name: str, config: dict[str, Any], target: Any, tokens: Any, rng: Any) -> None:
    model = randomise(drafters.new_dflash(config), rng, 1)
    drafters.write_dflash(ROOT / name, config, model)
    write_gguf(ROOT / f"{name}.gguf", config, model)
    record(ROOT / f"{name}.drafts", tokens, partial(block_draft, model, target), CASES)


def main() -> None:
    torch.set_num_threads(1)
    torch.set_grad_enabled(False)
    torch.manual_seed(0)
    rng = np.random.default_rng(WIDTH)
    target, head = write_target(rng)
    tokens = rng.integers(0, VOCABULARY, CASES[-1][0])
    record(ROOT / f"{SPEC.name}.drafts", tokens, partial(mtp_draft, head, target), CASES)
    for name, config in CONFIGS.items():
        write_block_drafter(name, config, target, tokens, rng)
    write_json(ROOT / "dflash2-speculators.json", speculators_layout(CONFIGS["dflash2"]))


if __name__ == "__main__":
    main()
