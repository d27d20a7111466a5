"""Drafters in torch: an MTP head made of transformers' Qwen3.5 layer, and the DFlash authors' package."""

import copy
from pathlib import Path
from typing import Any

import dflash
import torch
import transformers
from safetensors.torch import save_file

from make_fixtures import write_json
from tiny_specs import VOCABULARY, Spec, delta, sizes

ROOT = Path(__file__).resolve().parents[2] / "testdata" / "drafters"
WIDTH, MASK = 32, 320


def hybrid(name: str, layers: int) -> Spec:
    rope = {"rope_type": "default", "rope_theta": 1e3, "partial_rotary_factor": 0.5, "mrope_section": [2, 1, 1]}
    config = sizes(layers, WIDTH, 64, 2, 1, model_type="qwen3_5_text", head_dim=16, full_attention_interval=2)
    config |= delta(1, 2, 16, 16, 4) | {"max_position_embeddings": 4096, "tie_word_embeddings": False}
    return Spec(name, "qwen35", "qwen35", config | {"rope_parameters": rope, "mtp_num_hidden_layers": 1}, ("bfloat16",))


def new_mtp(target_config: Any) -> Any:
    """Returns a head whose parameters have the names that follow `mtp.` in a checkpoint."""
    config = copy.deepcopy(target_config)
    config.num_hidden_layers, config.layer_types = 1, ["full_attention"]
    head = transformers.AutoModel.from_config(config)
    head.embed_tokens = None
    head.fc = torch.nn.Linear(2 * WIDTH, WIDTH, bias=False)
    head.pre_fc_norm_embedding, head.pre_fc_norm_hidden = copy.deepcopy(head.norm), copy.deepcopy(head.norm)
    return head


def run_mtp(head: Any, hidden: Any, next_embedded: Any) -> Any:
    """Row p pairs the normed output at p with token p + 1, and lies at position p."""
    pairs = torch.cat([head.pre_fc_norm_embedding(next_embedded), head.pre_fc_norm_hidden(hidden)], -1)
    return head(inputs_embeds=head.fc(pairs), use_cache=False).last_hidden_state


def run_target(target: Any, tokens: Any) -> tuple[list[Any], Any]:
    """Returns the residual stream before the first layer and after each, and the normed output."""
    streams = [target.model.embed_tokens(tokens)]
    hooks = [layer.register_forward_hook(lambda _, __, out: streams.append(out)) for layer in target.model.layers]
    normed = target.model(tokens, use_cache=False).last_hidden_state
    for hook in hooks:
        hook.remove()
    return streams, normed


def dflash_config(target_layers: int, layers: int, own: dict[str, Any], **rest: Any) -> dict[str, Any]:
    return sizes(layers, WIDTH, 64, 4, 2, model_type="qwen3", head_dim=8, rms_norm_eps=1e-3) | {
        "architectures": ["DFlash2DraftModel" if "selector_rank" in own else "DFlashDraftModel"],
        "vocab_size": VOCABULARY,
        "num_target_layers": target_layers,
        "rope_theta": 500.0,
        "block_size": 8,
        "dflash_config": {"mask_token_id": MASK} | own,
        **rest,
    }


def new_dflash(config: dict[str, Any]) -> Any:
    model = getattr(dflash, config["architectures"][0])(transformers.Qwen3Config(**config))

    # The authors' package lacks no_rope_layers, so those layers are given angles of zero.
    def unturn(_: Any, args: Any, kwargs: Any) -> Any:
        cos, sin = kwargs["position_embeddings"]
        return args, kwargs | {"position_embeddings": (torch.ones_like(cos), torch.zeros_like(sin))}

    for layer in config.get("no_rope_layers", []):
        model.layers[layer].register_forward_pre_hook(unturn, with_kwargs=True)
    return model


def run_dflash(model: Any, target: Any, streams: list[Any], anchors: Any, depth: int) -> Any:
    """Returns the rows that guess what follows the anchors, which come after the streams' last position."""
    block = torch.cat([anchors[:, None], torch.full((len(anchors), depth), MASK)], 1)
    scale = model.config.dflash_config.get("input_embedding_scale", 1)
    return model(
        position_ids=torch.arange(streams[0].shape[1] + 1 + depth)[None],
        noise_embedding=target.model.embed_tokens(block) * scale,
        target_hidden=dflash.extract_context_feature(streams, model.target_layer_ids),
    )[:, 1:]


def stored(model: Any, prefix: str = "") -> dict[str, Any]:
    """Returns the tensors as a checkpoint holds them."""
    return {prefix + n.replace("codebook.weight", "codebook"): t.bfloat16() for n, t in model.state_dict().items()}


def write_dflash(folder: Path, config: dict[str, Any], model: Any) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    write_json(folder / "config.json", config)
    save_file(stored(model), folder / "model.safetensors", {"format": "pt"})
