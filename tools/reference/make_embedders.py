"""Writes testdata/models/embedders: tiny seeded embedders and a reranker, with sentence-transformers' results.

NAME.json has the inputs, their tokens and the results, in float64. wordpiece.json has the tokens that Hugging Face
tokenizers gives under each setting of BERT's normaliser.
"""

import itertools
import json
import random
import shutil
import string
import tempfile
from pathlib import Path
from typing import Any

import torch
from sentence_transformers import CrossEncoder, SentenceTransformer
from tokenizers import Tokenizer, models, normalizers, pre_tokenizers, processors
from transformers import BertConfig, BertForSequenceClassification, BertModel, Qwen3Config, Qwen3Model

MODELS = Path(__file__).resolve().parents[2] / "testdata" / "models"
ROOT = MODELS / "embedders"

WORDS = ["the", "a", "cat", "cats", "sat", "on", "mat", "play", "un", "cafe", "café", "The", "where", "is", "river"]
PIECES = ["ing", "ed", "able", "play", "é", "ς", "σ", "\u0307", "\u0301", "ᅡ", "ᆫ"]
CHARACTERS = string.ascii_lowercase + string.digits + string.punctuation + "TIéİσςο中文日ᄒ¿—€"
TEXTS = [
    "the cat sat on the mat", "", "The cats played; unplayable!", "Café cafe\u0301 CAFÉ",
    "中文and日本", "a [SEP] b[MASK]c [sep]",
    "İ ΣΟΣ 한", "a\x00b\u200bc\ufffdd\x0be\x85f\ue000g",
    "a\tb\r\nc\u00a0d\u2028e\u3000f", "¿a—b€c$d ##ing", "cat😀 cat",
    "a" * 100 + " " + "a" * 101, "a\u2e43b\u1df6c\u08e2d\u166de\u1734f",
]  # fmt: skip


def write_json(path: Path, value: Any) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(json.dumps(value, ensure_ascii=False) + "\n")


def word_pieces() -> Any:
    special = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]"]
    tokens = dict.fromkeys([*special, *CHARACTERS, *WORDS, *(f"##{p}" for p in [*string.ascii_lowercase, *PIECES])])
    tokenizer = Tokenizer(models.WordPiece({token: i for i, token in enumerate(tokens)}, unk_token="[UNK]"))
    tokenizer.add_special_tokens(special)
    tokenizer.normalizer = normalizers.BertNormalizer()
    tokenizer.pre_tokenizer = pre_tokenizers.BertPreTokenizer()
    tokenizer.post_processor = processors.TemplateProcessing(
        "[CLS] $A [SEP]", "[CLS] $A [SEP] $B:1 [SEP]:1", [("[CLS]", 2), ("[SEP]", 3)]
    )
    return tokenizer


def record_tokens() -> None:
    tokenizer = word_pieces()
    settings = []
    flags = [True, False]
    for clean, chinese, accents, lower in itertools.product(flags, flags, [None, *flags], flags):
        tokenizer.normalizer = normalizers.BertNormalizer(clean, chinese, accents, lower)
        normalizer = json.loads(tokenizer.to_str())["normalizer"]
        settings.append({"normalizer": normalizer, "tokens": [tokenizer.encode(text).ids for text in TEXTS]})
    pairs = []
    for limit, first, second in itertools.product([9, 10], [0, 2, 4, 5, 8], [0, 3, 5, 8]):
        tokenizer.enable_truncation(limit)
        texts = ["a " * first, "cat " * second]
        pair = tokenizer.encode(*texts)
        pairs.append({"limit": limit, "texts": texts, "tokens": pair.ids, "types": pair.type_ids})
    write_json(ROOT / "wordpiece.json", {"texts": TEXTS, "settings": settings, "pairs": pairs})


def save(model: Any, name: str, tokenizer: Any, tokenizer_config: dict[str, Any], **changes: Any) -> Path:
    """Gives every tensor values that matter, since the usual ones and zeros would hide a missing bias or gain."""
    generator = torch.Generator().manual_seed(len(name))
    with torch.no_grad():
        for key, tensor in model.named_parameters():
            noise = torch.randn(tensor.shape, generator=generator)
            is_gain = tensor.dim() == 1 and key.endswith("weight")
            tensor.copy_(1 + noise / 4 if is_gain else noise * (1.2 / tensor.shape[-1] ** 0.5))
    folder = ROOT / name
    folder.mkdir(parents=True)
    with tempfile.TemporaryDirectory() as scratch:
        model.to(torch.float16).save_pretrained(scratch)
        shutil.copy(Path(scratch) / "model.safetensors", folder)
        write_json(folder / "config.json", json.loads((Path(scratch) / "config.json").read_text()) | changes)
    tokenizer.save(str(folder / "tokenizer.json"), pretty=False)
    write_json(folder / "tokenizer_config.json", tokenizer_config)
    return folder


def write_pipeline(folder: Path, pooling: dict[str, Any], normalize: bool) -> None:
    stages = [("", "Transformer"), ("1_Pooling", "Pooling"), ("2_Normalize", "Normalize")][: 2 + normalize]
    modules = [
        {"idx": i, "name": str(i), "path": path, "type": f"sentence_transformers.models.{kind}"}
        for i, (path, kind) in enumerate(stages)
    ]
    write_json(folder / "modules.json", modules)
    write_json(folder / "1_Pooling" / "config.json", pooling)


def inputs() -> list[str]:
    """The longer texts cross a page of keys and values, and the last is past every limit."""
    rng = random.Random(1)
    return TEXTS[:6] + [" ".join(rng.choices(WORDS, k=n)) for n in (20, 70, 200)]


def record_vectors(folder: Path, prompt_name: str | None = None) -> None:
    model = SentenceTransformer(str(folder), model_kwargs={"dtype": torch.float64})
    prompt = model.prompts[prompt_name] if prompt_name else ""
    tokens = [model.tokenizer(prompt + text, truncation=True)["input_ids"] for text in inputs()]
    vectors = [[round(v, 6) for v in row] for row in model.encode(inputs(), prompt_name=prompt_name).tolist()]
    record = {"texts": inputs(), "prompt": prompt_name, "limit": model.max_seq_length}
    write_json(folder.with_suffix(".json"), record | {"tokens": tokens, "vectors": vectors})


def write_berts() -> None:
    tokenizer = word_pieces()
    sizes = {"hidden_size": 64, "intermediate_size": 96, "num_hidden_layers": 2, "num_attention_heads": 2}
    sizes |= {"vocab_size": tokenizer.get_vocab_size(), "max_position_embeddings": 96}
    names = {"tokenizer_class": "BertTokenizer", "do_lower_case": True}

    folder = save(BertModel(BertConfig(**sizes)), "bert-mean", tokenizer, names | {"model_max_length": 96})
    write_pipeline(folder, {"word_embedding_dimension": 64, "pooling_mode_mean_tokens": True}, normalize=True)
    write_json(folder / "sentence_bert_config.json", {"max_seq_length": 80, "do_lower_case": False})
    record_vectors(folder)

    config = BertConfig(**sizes | {"num_hidden_layers": 1}, hidden_act="gelu_new")
    folder = save(BertModel(config, add_pooling_layer=False), "bert-cls", tokenizer, names | {"model_max_length": 72})
    write_pipeline(folder, {"embedding_dimension": 64, "pooling_mode": "cls"}, normalize=False)
    prompts = {"prompts": {"query": "where is "}, "default_prompt_name": "query"}
    write_json(folder / "config_sentence_transformers.json", prompts)
    record_vectors(folder, "query")

    folder = save(BertForSequenceClassification(BertConfig(**sizes, num_labels=1)), "bert-rerank", tokenizer, names)
    model = CrossEncoder(str(folder), model_kwargs={"dtype": torch.float64})
    query, texts = "where is the cat?", [text for text in inputs() if text]
    scores = model.predict([(query, text) for text in texts]).tolist()
    record = {"query": query, "texts": texts, "limit": model.max_seq_length, "vectors": [[s] for s in scores]}
    write_json(folder.with_suffix(".json"), record)


def write_qwen3() -> None:
    tokenizer = Tokenizer.from_file(str(MODELS / "qwen3" / "tokenizer.json"))
    end = "<|endoftext|>"
    template = processors.TemplateProcessing(f"$A {end}", f"$A $B {end}", [(end, tokenizer.token_to_id(end))])
    tokenizer.post_processor = processors.Sequence([processors.ByteLevel(trim_offsets=False), template])
    config = Qwen3Config(
        vocab_size=tokenizer.get_vocab_size(), hidden_size=64, intermediate_size=96, num_hidden_layers=2, head_dim=32,
        num_attention_heads=4, num_key_value_heads=2, max_position_embeddings=200, tie_word_embeddings=False,
    )  # fmt: skip
    names = {"tokenizer_class": "TokenizersBackend", "pad_token": end, "model_max_length": 131072}
    folder = save(Qwen3Model(config), "qwen3", tokenizer, names, architectures=["Qwen3ForCausalLM"])
    pooling = {"word_embedding_dimension": 64, "pooling_mode_mean_tokens": False, "pooling_mode_lasttoken": True}
    write_pipeline(folder, pooling, normalize=True)
    prompts = {"prompts": {"query": "Instruct: find it\nQuery:", "document": ""}, "default_prompt_name": None}
    write_json(folder / "config_sentence_transformers.json", prompts)
    record_vectors(folder, "query")


if __name__ == "__main__":
    shutil.rmtree(ROOT, ignore_errors=True)
    record_tokens()
    write_berts()
    write_qwen3()
