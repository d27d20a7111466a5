"""A small byte-level BPE tokenizer in the shape of each real one."""

from typing import Any

from tokenizers import AddedToken, Regex, Tokenizer, decoders, models, normalizers, pre_tokenizers, processors, trainers

CORPUS = (
    "The system reads the question that the user wrote, and the assistant writes an answer to it.\n\n"
    "Hello, world! Hello there. This is the thing that is in the other one, and it is not for nothing.\n"
    'func main() {\n    if err != nil {\n        return {"name": "value", "arguments": 12}\n    }\n}\n'
)
MERGES = 50
BEGIN, END_OF_TEXT, END_OF_TURN = "<|begin_of_text|>", "<|endoftext|>", "<|im_end|>"
CONTROL = [END_OF_TEXT, "<|im_start|>", END_OF_TURN]
MARKUP = ["<think>", "</think>", "<tool_call>", "</tool_call>", "<tool_response>", "</tool_response>"]
CHATML = (
    "{% for m in messages %}{{ '<|im_start|>' + m['role'] + '\\n' + m['content'] + '<|im_end|>\\n' }}{% endfor %}"
    "{% if add_generation_prompt %}{{ '<|im_start|>assistant\\n' }}{% endif %}"
)


def split_pattern(kind: str) -> str:
    letters = r"[\p{L}\p{M}]+" if kind == "qwen35" else r"\p{L}+"
    marks = r"\p{M}" if kind == "qwen35" else ""
    digits = r"\p{N}{1,3}" if kind == "llama-bpe" else r"\p{N}"
    return "|".join(
        [
            r"(?i:'s|'t|'re|'ve|'m|'ll|'d)",
            r"[^\r\n\p{L}\p{N}]?" + letters,
            digits,
            r" ?[^\s\p{L}" + marks + r"\p{N}]+[\r\n]*",
            r"\s*[\r\n]+|\s+(?!\S)|\s+",
        ]
    )


def train(kind: str) -> Any:
    """Returns a tokenizer with the pre-tokenizer that GGUF calls `kind`."""
    tokenizer = Tokenizer(models.BPE(ignore_merges=kind == "llama-bpe"))
    if kind == "smollm":
        first = pre_tokenizers.Digits(individual_digits=True)
    else:
        first = pre_tokenizers.Split(Regex(split_pattern(kind)), "isolated")
    to_bytes = pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=kind == "smollm")
    tokenizer.pre_tokenizer = pre_tokenizers.Sequence([first, to_bytes])
    tokenizer.decoder = decoders.ByteLevel()
    if kind.startswith("qwen"):
        tokenizer.normalizer = normalizers.NFC()
    alphabet = pre_tokenizers.ByteLevel.alphabet()
    trainer = trainers.BpeTrainer(vocab_size=256 + MERGES, initial_alphabet=alphabet, show_progress=False)
    tokenizer.train_from_iterator([CORPUS], trainer)
    tokenizer.add_special_tokens(CONTROL)
    tokenizer.add_tokens([AddedToken(text, normalized=False) for text in MARKUP])
    if kind == "llama-bpe":
        tokenizer.add_special_tokens([BEGIN])
        begin = (BEGIN, tokenizer.token_to_id(BEGIN))
        tokenizer.post_processor = processors.TemplateProcessing(single=f"{BEGIN} $A", special_tokens=[begin])
    return tokenizer
