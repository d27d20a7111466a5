"""The models that judge the fixtures: transformers' own in float64, and for Ripple a close relative with hooks."""

import json
from pathlib import Path
from typing import Any

import torch
import transformers
from safetensors.torch import load_file

from tiny_specs import Spec


def load(folder: Path, spec: Spec) -> Any:
    if spec.ripple:
        return ripple(folder)
    model, report = transformers.AutoModelForCausalLM.from_pretrained(
        folder, dtype=torch.float64, experts_implementation="eager", output_loading_info=True
    )
    wrong = [key for key in [*report["missing_keys"], *report["unexpected_keys"]] if "visual" not in key]
    if wrong:
        raise SystemExit(f"{folder}: transformers disagrees about {wrong}")
    return model


def ripple(folder: Path) -> Any:
    """Afmoe has Ripple's norms, gate, window and rotation. Hooks add the scale, the value residual and the clamp."""
    c, tensors = json.loads((folder / "config.json").read_text()), load_file(folder / "model.safetensors")
    shared = {key: value for key, value in c.items() if key not in ("model_type", "architectures")}
    config = transformers.AfmoeConfig(**shared, num_dense_layers=c["num_hidden_layers"], mup_enabled=False)
    model, limit = transformers.AfmoeForCausalLM(config).double().eval(), c["ffn_clamp_threshold"]
    scaled: list[Any] = []

    def embed(trunk: Any, args: Any, kwargs: Any) -> Any:
        scaled[:] = [c["embed_scale"] * trunk.embed_tokens(args[0] if args else kwargs.pop("input_ids"))]
        return (), kwargs | {"inputs_embeds": scaled[0]}

    model.model.register_forward_pre_hook(embed, with_kwargs=True)
    for i, layer in enumerate(model.model.layers):
        share = tensors.pop(f"model.layers.{i}.self_attn.value_res_lambda").double().sigmoid()
        layer.self_attn.v_proj.register_forward_pre_hook(lambda _, h, s=share: s * h[0] + (1 - s) * scaled[0])
        layer.mlp.gate_proj.register_forward_hook(lambda _, __, out: out.clamp(max=limit))
        layer.mlp.up_proj.register_forward_hook(lambda _, __, out: out.clamp(-limit, limit))
    renamed = {n.replace(".g_proj", ".gate_proj").replace("_feedforward_", "_mlp_"): t for n, t in tensors.items()}
    model.load_state_dict(renamed)
    return model
