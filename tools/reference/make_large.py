"""Writes the tiny Ripple, the mixtures of experts and Flash-Next, with their drafters, in the forms of
make_fixtures.py and make_drafters.py."""

import copy
from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from transformers.modeling_layers import MtpLayerHC
from transformers.models.qwen4_exp import modeling_qwen4_exp as flash

import drafters
import make_drafters
import margins
import references
import tiny_gguf
import tiny_tokenizer
from large_specs import FLASH_NEXT, QWEN3_MOE, QWEN35_MOE, RIPPLE
from make_fixtures import ROOT, seeded, write_folder, write_log_probabilities
from tiny_specs import VOCABULARY, Spec
from tiny_weights import fuse_experts, random_tensors

ENDS = (21, 40, 41)  # where Flash-Next's sequence has the token that restarts the n-grams
MTP_CASES = [(2, 3), (30, 2), (58, 3)]  # the least number of tokens before a draft, and its depth
RIPPLE_DRAFTER = drafters.dflash_config(
    RIPPLE.config["num_hidden_layers"],
    2,
    {"conv_kernel_size": 3, "conv_group_size": 16, "selector_rank": 8, "selector_top_k": 6, "target_layer_ids": [0, 1]},
    num_attention_heads=2,
    num_key_value_heads=1,
    head_dim=32,
    intermediate_size=32,
    is_causal=False,
    no_rope_layers=[1],
    **make_drafters.windowed(50, "sliding", "full"),
)
STREAM_HEAD_NAMES = {
    "pre_fc_norm_embedding": "enorm",
    "pre_fc_norm_hidden": "hnorm",
    "fc_embedding": "e_proj",
    "fc_hidden": "h_proj",
    "layers.0": "mtp_block",
}


def load_head(spec: Spec, tensors: dict[str, Any], config: Any) -> Any:
    own = fuse_experts({name.removeprefix("mtp."): t for name, t in tensors.items() if name.startswith("mtp.")})
    if spec.streams:
        config = copy.deepcopy(config)
        config.layer_types, config.ple_layer_ids = ["indexed_attention"], []
        config.indexer_budget = 128  # idem's head attends to every position
        parts = flash.Qwen4ExpTextDecoderLayer, flash.Qwen4ExpTextRMSNorm, flash.Qwen4ExpTextGatedResidual
        head = MtpLayerHC(config, *parts, 0)
        for stored, name in STREAM_HEAD_NAMES.items():
            own = {key.replace(stored, name): t for key, t in own.items()}
    else:
        head = drafters.new_mtp(config)
    head.double().eval().load_state_dict(own)
    return head


def mixed_streams(model: Any, run: Callable[[], Any]) -> tuple[Any, Any]:
    """Returns what the model's last mixer read during a run, and the run's result."""
    read = []
    with model.hyper_connection_mixer.register_forward_pre_hook(lambda _, args: read.append(args[0])):
        result = run()
    return read[0], result


def stream_draft(head: Any, target: Any, tokens: Any, depth: int) -> tuple[Any, Any]:
    hidden, rows = mixed_streams(target.model, partial(target.model, tokens[:, :-1], use_cache=False))[0], []
    for _ in range(depth):
        embedded, positions = target.model.embed_tokens(tokens[:, 1:]), torch.arange(hidden.shape[1])[None]
        angles = target.model.rotary_emb(embedded, positions.expand(3, 1, -1))
        mask = flash.create_compression_mask(
            config=head.config, inputs_embeds=embedded, attention_mask=None, cache=None
        )
        streams, mixed = mixed_streams(head, partial(head, embedded, hidden, angles, mask, positions, None))
        rows.append(target.lm_head(mixed[:, -1:]))
        hidden, tokens = torch.cat([hidden, streams[:, -1:]], 1), torch.cat([tokens, rows[-1].argmax(-1)], 1)
    return tokens[:, -depth:], torch.cat(rows, 1).log_softmax(-1)


def record_mtp(spec: Spec, head: Any, target: Any, tokens: Any) -> None:
    draft = partial(stream_draft if spec.streams else make_drafters.mtp_draft, head, target)

    def is_clear(length: int, depth: int) -> bool:
        """Only a head's last row matters, since its keys and values come before its choices."""
        with margins.watch(head) as found:
            rows = draft(torch.from_numpy(tokens[:length])[None], depth)[1]
        return bool(min(margins.gap(rows, 1).min(), *(m[-1] for m in found)) >= margins.CLEAR)

    cases = [(next(n for n in range(least, len(tokens)) if is_clear(n, depth)), depth) for least, depth in MTP_CASES]
    make_drafters.record(ROOT / f"{spec.name}.drafts", tokens, draft, cases)


def main() -> None:
    torch.set_num_threads(1)
    torch.set_grad_enabled(False)
    for spec in RIPPLE, QWEN3_MOE, QWEN35_MOE, FLASH_NEXT:
        torch.manual_seed(0)
        rng, folder = seeded(spec), ROOT / spec.name
        tensors, tokenizer = random_tensors(spec, rng), tiny_tokenizer.train(spec.pre_tokenizer)
        write_folder(folder, spec, tensors, tokenizer)
        tiny_gguf.write(ROOT / f"{spec.name}.gguf", spec, tensors, tokenizer)
        model = references.load(folder, spec)
        ends = dict.fromkeys(ENDS if spec.streams else (), tokenizer.token_to_id(tiny_tokenizer.END_OF_TEXT))
        tokens = margins.clear_sequence(model, rng, spec.positions, ends)
        write_log_probabilities(spec.name, model, tokens)
        if spec.mtp:
            record_mtp(spec, load_head(spec, tensors, model.config), model, tokens)
        if spec.ripple:
            longer = rng.integers(0, VOCABULARY, make_drafters.CASES[-1][0])
            make_drafters.write_block_drafter("ripple-dflash2", RIPPLE_DRAFTER, model, longer, rng)


if __name__ == "__main__":
    main()
