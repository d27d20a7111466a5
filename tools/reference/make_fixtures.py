"""Writes testdata/models: each tiny model as a folder and as a GGUF, with transformers' log-probabilities.

NAME.logprobs holds two int32 (positions, vocabulary), the int32 tokens, then one float32 row for each position.
"""

import itertools
import json
import shutil
import zlib
from pathlib import Path
from typing import Any

import numpy as np
import torch
import transformers
from safetensors.torch import save_file

import tiny_gguf
import tiny_tokenizer
from tiny_specs import SPECS, Spec

ROOT = Path(__file__).resolve().parents[2] / "testdata" / "models"
VOCABULARY = 323  # a few rows have no token, as in real models
POSITIONS = 70  # past the first page


def random_tensors(spec: Spec, rng: Any) -> dict[str, Any]:
    """Matrices have unit gain, so that every block moves the result."""
    c, tensors = spec.config, {}
    width, mlp, dim = c["hidden_size"], c["intermediate_size"], spec.head_dim
    queries, keys = c["num_attention_heads"] * dim, c["num_key_value_heads"] * dim
    dtypes = itertools.cycle(spec.dtypes)

    def put(name: str, values: Any, dtype: str = "") -> None:
        tensors[name] = torch.from_numpy(values).to(getattr(torch, dtype or next(dtypes)))

    def linear(name: str, rows: int, cols: int, bias: bool = False, gain: float = 1) -> None:
        put(name + ".weight", rng.normal(0, gain * cols**-0.5, (rows, cols)))
        if bias:
            put(name + ".bias", rng.normal(0, 0.5, rows))

    def norm(name: str, size: int, centre: int = 0 if spec.hybrid else 1) -> None:
        put(name + ".weight", rng.normal(centre, 0.2, size))

    def attention(p: str) -> None:
        bias = c.get("attention_bias", False)
        for name, rows in ("q", queries * (2 if spec.hybrid else 1)), ("k", keys), ("v", keys):
            linear(f"{p}{name}_proj", rows, width, bias or spec.architecture == "qwen2")
        linear(p + "o_proj", width, queries, bias)
        if spec.architecture.startswith("qwen3"):
            norm(p + "q_norm", dim)
            norm(p + "k_norm", dim)

    def gated_delta(p: str) -> None:
        heads = c["linear_num_value_heads"]
        values = heads * c["linear_value_head_dim"]
        channels = 2 * c["linear_num_key_heads"] * c["linear_key_head_dim"] + values
        for name, rows in ("qkv", channels), ("z", values), ("a", heads), ("b", heads):
            linear(f"{p}in_proj_{name}", rows, width)
        put(p + "conv1d.weight", rng.normal(0, 0.5, (channels, 1, c["linear_conv_kernel_dim"])))
        put(p + "A_log", np.log(rng.uniform(0.05, 2, heads)), "float32")
        put(p + "dt_bias", rng.uniform(-4, -1, heads))
        norm(p + "norm", c["linear_value_head_dim"], 1)
        linear(p + "out_proj", width, values)

    linear("model.embed_tokens", VOCABULARY, width, gain=2)
    for layer in range(c["num_hidden_layers"]):
        p = f"model.layers.{layer}."
        norm(p + "input_layernorm", width)
        if spec.attends(layer):
            attention(p + "self_attn.")
        else:
            gated_delta(p + "linear_attn.")
        norm(p + "post_attention_layernorm", width)
        for name, rows, cols in ("gate", mlp, width), ("up", mlp, width), ("down", width, mlp):
            linear(f"{p}mlp.{name}_proj", rows, cols)
    norm("model.norm", width)
    if not c["tie_word_embeddings"]:
        linear("lm_head", VOCABULARY, width, gain=2)
    return tensors


def write_json(path: Path, value: Any) -> None:
    path.write_text(json.dumps(value, indent=1) + "\n")


def write_weights(folder: Path, spec: Spec, tensors: dict[str, Any]) -> None:
    if spec.multimodal:
        tensors = {name.replace("model.", "model.language_model."): t for name, t in tensors.items()}
        tensors |= {"model.visual.merger.norm.weight": torch.ones(8), "mtp.norm.weight": torch.zeros(64)}
    if spec.shards == 1:
        save_file(tensors, folder / "model.safetensors", {"format": "pt"})
        return
    files = [f"model-{i + 1:05}-of-{spec.shards:05}.safetensors" for i in range(spec.shards)]
    places = dict(zip(tensors, itertools.cycle(files)))
    for file in files:
        save_file({name: t for name, t in tensors.items() if places[name] == file}, folder / file, {"format": "pt"})
    write_json(folder / "model.safetensors.index.json", {"metadata": {}, "weight_map": places})


def write_settings(folder: Path, spec: Spec, tokenizer: Any) -> None:
    end_of_text = tokenizer.token_to_id(tiny_tokenizer.END_OF_TEXT)
    config = spec.config | {"vocab_size": VOCABULARY, "eos_token_id": end_of_text}
    if spec.multimodal:
        config = {
            "model_type": "qwen3_5",
            "tie_word_embeddings": config["tie_word_embeddings"],
            "text_config": config,
            "vision_config": {"depth": 0, "hidden_size": 8, "num_heads": 1, "out_hidden_size": 64},
        }
    write_json(folder / "config.json", config)
    if spec.sampling:
        write_json(folder / "generation_config.json", spec.sampling | {"eos_token_id": [end_of_text]})
    tokenizer.save(str(folder / "tokenizer.json"), pretty=False)
    bos = {"content": tiny_tokenizer.BEGIN} if spec.pre_tokenizer == "llama-bpe" else None
    settings: dict[str, Any] = {"bos_token": bos, "eos_token": tiny_tokenizer.END_OF_TURN}
    template = {"chat_template": tiny_tokenizer.CHATML}
    match spec.template_file:
        case "chat_template.jinja":
            (folder / spec.template_file).write_text(tiny_tokenizer.CHATML)
        case "chat_template.json":
            write_json(folder / spec.template_file, template)
        case _:
            settings |= template
    write_json(folder / "tokenizer_config.json", settings)


def log_probabilities(folder: Path, spec: Spec, tokens: Any) -> Any:
    loader = transformers.AutoModelForImageTextToText if spec.multimodal else transformers.AutoModelForCausalLM
    model, report = loader.from_pretrained(folder, dtype=torch.float64, output_loading_info=True)
    wrong = [key for key in [*report["missing_keys"], *report["unexpected_keys"]] if "visual" not in key]
    if wrong:
        raise SystemExit(f"{folder}: transformers disagrees about {wrong}")
    with torch.no_grad():
        return model(torch.from_numpy(tokens)[None], use_cache=False).logits[0].log_softmax(-1).numpy()


def main() -> None:
    for spec in SPECS:
        rng = np.random.default_rng(zlib.crc32(spec.name.encode()))
        tensors, tokenizer = random_tensors(spec, rng), tiny_tokenizer.train(spec.pre_tokenizer)
        folder = ROOT / spec.name
        shutil.rmtree(folder, ignore_errors=True)
        folder.mkdir(parents=True)
        write_weights(folder, spec, tensors)
        write_settings(folder, spec, tokenizer)
        tiny_gguf.write(ROOT / f"{spec.name}.gguf", spec, tensors, tokenizer)
        tokens = rng.integers(0, VOCABULARY, POSITIONS)
        head = np.array([POSITIONS, VOCABULARY, *tokens], "<i4")
        rows = log_probabilities(folder, spec, tokens).astype("<f4")
        (ROOT / f"{spec.name}.logprobs").write_bytes(head.tobytes() + rows.tobytes())


if __name__ == "__main__":
    main()
