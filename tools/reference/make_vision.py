"""Writes testdata/models/vision: tiny models with towers, and transformers' log-probabilities for a text with images.

NAME.logprobs is as in make_fixtures.py. NAME.images is JSON: the text, and each image's size and resized tiles.
"""

import base64
import json
from dataclasses import replace
from pathlib import Path
from typing import Any

import gguf
import numpy as np
import torch
import transformers
from PIL import Image
from safetensors.torch import save_file

import tiny_gguf
import tiny_tokenizer
from large_specs import FLASH_NEXT, QWEN35_MOE
from make_fixtures import ROOT, seeded, write_json, write_settings
from tiny_specs import SPECS, VOCABULARY, Spec
from tiny_weights import Weights, random_tensors

WIDTH, HIDDEN, HEADS, LAYERS, PATCH = 32, 64, 2, 2, 4
TILE, SCALE, TABLE = 24, 3, 5
COLOURS = {"image_mean": [0.4, 0.5, 0.6], "image_std": [0.3, 0.25, 0.5]}
AREAS = {"shortest_edge": 256, "longest_edge": 16384}
QWEN_TOKENS = ["<|vision_start|>", "<|image_pad|>", "<|vision_end|>"]
SMOL_TOKENS = ["<image>", "<fake_token_around_image>", "<global-img>", "<end_of_utterance>"]
SMOL_TOKENS += [f"<row_{row}_col_{column}>" for row in (1, 2) for column in (1, 2)]
TEXT = "Hello, what is in{0}this, and in the other one?\n{0}{0} The assistant writes an answer to it."
SIZES = [(37, 17), (7, 11), (30, 41)]  # wide, too small, and tall


def template(image: str) -> str:
    parts = "{% for p in m.content %}{{ '" + image + "' if p.type == 'image' else p.text }}{% endfor %}"
    return (
        "{% for m in messages %}{{ '<|im_start|>' + m.role + '\\n' }}"
        "{% if m.content is string %}{{ m.content }}{% else %}" + parts + "{% endif %}{{ '<|im_end|>\\n' }}{% endfor %}"
        "{% if add_generation_prompt %}{{ '<|im_start|>assistant\\n' }}{% endif %}"
    )


def picture(width: int, height: int) -> Any:
    y, x, c = np.ogrid[:height, :width, :3]
    return Image.fromarray(((x * y + 7 * x + 13 * y + 85 * c) % 256).astype(np.uint8))


class Tower(Weights):
    """Random tensors under a folder's names, and again under those of an mmproj file."""

    def __init__(self, spec: Spec, rng: Any) -> None:
        super().__init__(spec, rng)
        self.named: dict[str, Any] = {}

    def layer_norm(self, name: str, in_gguf: str) -> None:
        self.put(name + ".weight", self.rng.normal(1, 0.2, WIDTH))
        self.put(name + ".bias", self.rng.normal(0, 0.3, WIDTH))
        self.rename(name, in_gguf)

    def affine(self, name: str, in_gguf: str, rows: int, cols: int, bias: bool = True, gain: float = 1) -> None:
        self.linear(name, rows, cols, bias, gain)
        self.rename(name, in_gguf)

    def rename(self, name: str, in_gguf: str) -> None:
        self.named |= {
            in_gguf + end: self.tensors[name + end] for end in (".weight", ".bias") if name + end in self.tensors
        }

    def embeddings(self, patches: str, positions: str, frames: tuple[int, ...], side: int) -> None:
        self.put(patches + ".weight", self.rng.normal(0, 0.1, (WIDTH, 3, *frames, PATCH, PATCH)))
        self.put(patches + ".bias", self.rng.normal(0, 0.5, WIDTH))
        self.rename(patches, "v.patch_embd")
        self.put(positions + ".weight", self.rng.normal(0, 1, (side * side, WIDTH)))
        self.named["v.position_embd.weight"] = self.tensors[positions + ".weight"].float()

    def qwen(self, p: str) -> None:
        self.embeddings(p + "patch_embed.proj", p + "pos_embed", (2,), TABLE)
        self.named["v.patch_embd.weight"], self.named["v.patch_embd.weight.1"] = self.named[
            "v.patch_embd.weight"
        ].unbind(2)
        for i in range(LAYERS):
            own, other = f"{p}blocks.{i}.", f"v.blk.{i}."
            self.layer_norm(own + "norm1", other + "ln1")
            self.layer_norm(own + "norm2", other + "ln2")
            self.affine(own + "attn.qkv", other + "attn_qkv", 3 * WIDTH, WIDTH, gain=1.5)
            self.affine(own + "attn.proj", other + "attn_out", WIDTH, WIDTH)
            self.affine(own + "mlp.linear_fc1", other + "ffn_up", HIDDEN, WIDTH)
            self.affine(own + "mlp.linear_fc2", other + "ffn_down", WIDTH, HIDDEN)
        self.layer_norm(p + "merger.norm", "v.post_ln")
        self.affine(p + "merger.linear_fc1", "mm.0", 4 * WIDTH, 4 * WIDTH)
        self.affine(p + "merger.linear_fc2", "mm.2", self.width, 4 * WIDTH, gain=0.5)

    def smol(self, p: str) -> None:
        self.embeddings(p + "embeddings.patch_embedding", p + "embeddings.position_embedding", (), TILE // PATCH)
        for i in range(LAYERS):
            own, other = f"{p}encoder.layers.{i}.", f"v.blk.{i}."
            self.layer_norm(own + "layer_norm1", other + "ln1")
            self.layer_norm(own + "layer_norm2", other + "ln2")
            for part in "q", "k", "v", "out":
                self.affine(f"{own}self_attn.{part}_proj", f"{other}attn_{part}", WIDTH, WIDTH, gain=1.5)
            self.affine(own + "mlp.fc1", other + "ffn_down", HIDDEN, WIDTH)  # swapped, as in llama.cpp's early files
            self.affine(own + "mlp.fc2", other + "ffn_up", WIDTH, HIDDEN)
        self.layer_norm(p + "post_layernorm", "v.post_ln")
        self.affine("model.connector.modality_projection.proj", "mm.model.fc", self.width, SCALE**2 * WIDTH, False, 0.5)


def write_projector(path: Path, tower: Tower) -> None:
    w = gguf.GGUFWriter(path, "clip")
    w.add_clip_has_vision_encoder(True)
    w.add_vision_use_gelu(True)
    w.add_vision_projection_dim(tower.width)
    w.add_vision_patch_size(PATCH)
    w.add_vision_embedding_length(WIDTH)
    w.add_vision_feed_forward_length(HIDDEN)
    w.add_vision_block_count(LAYERS)
    w.add_vision_head_count(HEADS)
    w.add_vision_attention_layernorm_eps(1e-6)
    w.add_vision_image_mean(COLOURS["image_mean"])
    w.add_vision_image_std(COLOURS["image_std"])
    if tower.spec.hybrid:
        w.add_clip_projector_type(gguf.VisionProjectorType.QWEN3VL)
        w.add_vision_image_size(TABLE * PATCH)
        w.add_vision_spatial_merge_size(2)
        w.add_vision_is_deepstack_layers([False] * LAYERS)
        w.add_vision_min_pixels(AREAS["shortest_edge"])
        w.add_vision_max_pixels(AREAS["longest_edge"])
    else:
        w.add_clip_projector_type(gguf.VisionProjectorType.IDEFICS3)
        w.add_vision_image_size(TILE)
        w.add_vision_preproc_image_size(2 * TILE)
        w.add_vision_projector_scale_factor(SCALE)
    for name, t in tower.named.items():
        tiny_gguf.add_tensor(w, name, t.contiguous())
    tiny_gguf.finish(w)


def qwen_settings(folder: Path, config: dict[str, Any], tokenizer: Any) -> None:
    config["vision_config"] |= {"depth": LAYERS, "hidden_size": WIDTH, "intermediate_size": HIDDEN, "num_heads": HEADS}
    config["vision_config"] |= {
        "patch_size": PATCH,
        "num_position_embeddings": TABLE**2,
        "deepstack_visual_indexes": [],
    }
    names = "vision_start_token_id", "image_token_id", "vision_end_token_id"
    write_json(folder / "config.json", config | dict(zip(names, map(tokenizer.token_to_id, QWEN_TOKENS), strict=True)))
    sizes = {"size": AREAS, "patch_size": PATCH, "temporal_patch_size": 2, "merge_size": 2}
    write_json(folder / "preprocessor_config.json", COLOURS | sizes)


def smol_settings(folder: Path, config: dict[str, Any], tokenizer: Any) -> None:
    tower = {
        "num_hidden_layers": LAYERS,
        "hidden_size": WIDTH,
        "intermediate_size": HIDDEN,
        "num_attention_heads": HEADS,
    }
    top = {"model_type": "idefics3", "scale_factor": SCALE, "image_token_id": tokenizer.token_to_id("<image>")}
    top |= {"tie_word_embeddings": False, "pad_token_id": None, "text_config": config}
    write_json(folder / "config.json", top | {"vision_config": tower | {"patch_size": PATCH, "image_size": TILE}})
    write_json(folder / "generation_config.json", {"eos_token_id": tokenizer.token_to_id("<end_of_utterance>")})
    sizes = {"size": {"longest_edge": 2 * TILE}, "max_image_size": {"longest_edge": TILE}}
    write_json(folder / "processor_config.json", {"image_processor": COLOURS | sizes})  # as transformers 5 saves it


def qwen_inputs(folder: Path, text: str, tokenizer: Any) -> tuple[dict[str, Any], list[list[Any]]]:
    images = [picture(*size) for size in SIZES]
    inputs = dict(transformers.Qwen2VLImageProcessorPil.from_pretrained(folder)(images, return_tensors="pt"))
    grids, pad = inputs["image_grid_thw"].tolist(), QWEN_TOKENS[1]
    text = text.replace(pad, "{}").format(*(pad * (rows * columns // 4) for _, rows, columns in grids))
    inputs["input_ids"] = torch.tensor([tokenizer.encode(text).ids])
    inputs["mm_token_type_ids"] = (inputs["input_ids"] == tokenizer.token_to_id(pad)).int()
    sizes = [(columns * PATCH, rows * PATCH) for _, rows, columns in grids]
    resized = [image.resize(size, Image.Resampling.BICUBIC) for image, size in zip(images, sizes, strict=True)]
    return inputs, [[np.array(image)] for image in resized]


def smol_inputs(folder: Path, text: str, tokenizer: Any) -> tuple[dict[str, Any], list[list[Any]]]:
    resizer, images = transformers.Idefics3ImageProcessorPil.from_pretrained(folder), [picture(*s) for s in SIZES]
    fast = transformers.PreTrainedTokenizerFast(tokenizer_object=tokenizer)
    processor = transformers.Idefics3Processor(resizer, fast, image_seq_len=(TILE // PATCH // SCALE) ** 2)
    inputs = dict(processor(text=text, images=images, return_tensors="pt"))
    plain = [resizer(image, do_rescale=False, do_normalize=False, return_tensors="np") for image in images]
    return inputs, [list(one["pixel_values"][0].transpose(0, 2, 3, 1).astype(np.uint8)) for one in plain]


def write_reference(folder: Path, text: str, inputs: dict[str, Any], tiles: list[list[Any]]) -> None:
    model, report = transformers.AutoModelForImageTextToText.from_pretrained(
        folder, dtype=torch.float64, experts_implementation="eager", output_loading_info=True
    )
    if report["missing_keys"] or report["unexpected_keys"]:
        raise SystemExit(f"{folder}: transformers disagrees: {report}")
    with torch.no_grad():
        rows = model(**inputs | {"pixel_values": inputs["pixel_values"].double()}, use_cache=False).logits[0]
    head = np.array([len(rows), VOCABULARY, *inputs["input_ids"][0]], "<i4")
    Path(f"{folder}.logprobs").write_bytes(head.tobytes() + rows.log_softmax(-1).numpy().astype("<f4").tobytes())
    images = [
        {"Width": width, "Height": height, "Tiles": [base64.b64encode(tile.tobytes()).decode() for tile in own]}
        for (width, height), own in zip(SIZES, tiles, strict=True)
    ]
    write_json(Path(f"{folder}.images"), {"Text": text, "Images": images})


def write(spec: Spec, with_gguf: bool) -> None:
    rng, folder, qwen = seeded(spec), ROOT / "vision" / spec.name, spec.hybrid
    folder.mkdir(parents=True, exist_ok=True)
    tensors, tower, tokenizer = random_tensors(spec, rng), Tower(spec, rng), tiny_tokenizer.train(spec.pre_tokenizer)
    tokenizer.add_special_tokens(QWEN_TOKENS if qwen else SMOL_TOKENS)
    image = "".join(QWEN_TOKENS) if qwen else SMOL_TOKENS[0]
    if qwen:
        tower.qwen("model.visual.")
    else:
        tower.smol("model.vision_model.")
    nested = "model.language_model." if qwen else "model.text_model."
    all_tensors = {name.replace("model.", nested): t for name, t in tensors.items()} | tower.tensors
    save_file(all_tensors, folder / "model.safetensors", {"format": "pt"})
    write_settings(folder, spec, tokenizer)
    (folder / "chat_template.jinja").write_text(template(image))
    (qwen_settings if qwen else smol_settings)(folder, json.loads((folder / "config.json").read_text()), tokenizer)
    if with_gguf:
        w, named = tiny_gguf.start(Path(f"{folder}.gguf"), spec, tensors, tokenizer)
        w.add_chat_template(template(image))
        for name, t in named.items():
            tiny_gguf.add_tensor(w, name, t)
        tiny_gguf.finish(w)
        write_projector(folder.with_name(f"mmproj-{spec.name}.gguf"), tower)
    text = TEXT.format(image)
    write_reference(folder, text, *(qwen_inputs if qwen else smol_inputs)(folder, text, tokenizer))


def main() -> None:
    specs = {spec.name: spec for spec in SPECS}
    # The sections end before the pairs do, so that the last pairs that could turn by height and width do not.
    rope = specs["qwen35"].rope | {"partial_rotary_factor": 0.5, "mrope_section": [5, 2, 1], "rope_theta": 100.0}
    dense = specs["qwen35"].config | {"hidden_size": 32, "rope_parameters": rope}
    write(replace(specs["qwen35"], config=dense, mtp=True), with_gguf=True)
    text = specs["smollm"].config | {"tie_word_embeddings": False, "attention_bias": False, "rms_norm_eps": 1e-5}
    write(replace(specs["smollm"], name="idefics3", config=text, template_file="chat_template.jinja"), with_gguf=True)
    for spec in QWEN35_MOE, FLASH_NEXT:
        write(replace(spec, mtp=False), with_gguf=False)


if __name__ == "__main__":
    main()
