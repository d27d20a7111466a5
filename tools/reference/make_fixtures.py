"""Writes testdata/models: each tiny model as a folder and as a GGUF, with transformers' log-probabilities.

NAME.logprobs holds two int32 (positions, vocabulary), the int32 tokens, then one float32 row for each position.
"""

import itertools
import json
import shutil
import tempfile
import zlib
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from safetensors.torch import save_file

import references
import tiny_gguf
import tiny_tokenizer
from tiny_specs import SPECS, VOCABULARY, Spec
from tiny_weights import random_tensors

ROOT = Path(__file__).resolve().parents[2] / "testdata" / "models"


def write_json(path: Path, value: Any) -> None:
    path.write_text(json.dumps(value, indent=1) + "\n")


def write_weights(folder: Path, spec: Spec, tensors: dict[str, Any]) -> None:
    if spec.multimodal:
        tensors = {name.replace("model.", "model.language_model."): t for name, t in tensors.items()}
        tensors["model.visual.merger.norm.weight"] = torch.ones(8)
        if not spec.mtp:
            tensors["mtp.norm.weight"] = torch.zeros(64)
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
    if spec.ripple:
        config["eos_token_id"] = [tokenizer.token_to_id(tiny_tokenizer.END_OF_TURN), end_of_text]
    if spec.multimodal:
        config = {
            "model_type": spec.config["model_type"].removesuffix("_text"),
            "tie_word_embeddings": config["tie_word_embeddings"],
            "text_config": config,
            "vision_config": {"depth": 0, "hidden_size": 8, "num_heads": 1, "out_hidden_size": config["hidden_size"]},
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
            (folder / spec.template_file).write_text(tiny_tokenizer.template(spec.pre_tokenizer))
            if spec.ripple:  # as in the release, a poorer template that must lose
                settings |= template
        case "chat_template.json":
            write_json(folder / spec.template_file, template)
        case _:
            settings |= template
    write_json(folder / "tokenizer_config.json", settings)


def seeded(spec: Spec) -> Any:
    return np.random.default_rng(zlib.crc32(spec.name.encode()))


def write_folder(folder: Path, spec: Spec, tensors: dict[str, Any], tokenizer: Any) -> None:
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir(parents=True)
    write_weights(folder, spec, tensors)
    write_settings(folder, spec, tokenizer)


def load_plain(spec: Spec, tensors: dict[str, Any]) -> Any:
    """Returns the reference for a fixture whose files hold these float weights in some other form."""
    spec = replace(spec, config={key: value for key, value in spec.config.items() if key != "quantization_config"})
    with tempfile.TemporaryDirectory() as folder:
        write_folder(Path(folder), spec, tensors, tiny_tokenizer.train(spec.pre_tokenizer))
        return references.load(Path(folder), spec)


def write_log_probabilities(name: str, model: Any, tokens: Any) -> None:
    head = np.array([len(tokens), VOCABULARY, *tokens], "<i4")
    with torch.no_grad():
        rows = model(torch.from_numpy(tokens)[None], use_cache=False).logits[0].log_softmax(-1)
    (ROOT / f"{name}.logprobs").write_bytes(head.tobytes() + rows.numpy().astype("<f4").tobytes())


def main() -> None:
    for spec in SPECS:
        rng, folder = seeded(spec), ROOT / spec.name
        tensors, tokenizer = random_tensors(spec, rng), tiny_tokenizer.train(spec.pre_tokenizer)
        write_folder(folder, spec, tensors, tokenizer)
        tiny_gguf.write(ROOT / f"{spec.name}.gguf", spec, tensors, tokenizer)
        write_log_probabilities(spec.name, references.load(folder, spec), rng.integers(0, VOCABULARY, spec.positions))


if __name__ == "__main__":
    main()
