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
# Ripple's layout of turns, reasoning and calls, in fewer words. Its tags are no tokens.
RIPPLE = r"""
{%- set lead = messages[0].role == 'system' %}
{%- if tools %}
<|im_start|>system
{{ messages[0].content + '\n\n' if lead else '' }}<tools>
{% for tool in tools %}{{ tool | tojson + '\n' }}{% endfor %}</tools><|im_end|>
{% endif %}
{%- for m in messages[1 if tools and lead else 0:] %}
  {%- if m.role == 'tool' %}
    {{- '<|im_start|>user' if loop.first or loop.previtem.role != 'tool' else '' }}
    {{- '\n<tool_response>\n' + m.content + '\n</tool_response>' }}
    {{- '<|im_end|>\n' if loop.last or loop.nextitem.role != 'tool' else '' }}
  {%- elif m.role in ['system', 'user', 'assistant'] %}
    {%- set thought = '<think>\n' + m.reasoning_content + '\n</think>\n' if m.reasoning_content else '' %}
    {%- set body = thought + (m.content or '') %}
    {{- '<|im_start|>' + m.role + ('\n' + body if body or not m.tool_calls else '') }}
    {%- for call in m.tool_calls or [] %}
      {{- '\n<tool_call>\n' + {'name': call.function.name, 'arguments': call.function.arguments} | tojson }}
      {{- '\n</tool_call>' }}
    {%- endfor %}
    {{- '<|im_end|>\n' }}
  {%- endif %}
{%- endfor %}
{{- '<|im_start|>assistant\n' if add_generation_prompt else '' }}
""".strip()


def template(kind: str) -> str:
    return RIPPLE if kind == "dbrx" else CHATML


def split_pattern(kind: str) -> str:
    letters = r"[\p{L}\p{M}]+" if kind == "qwen35" else r"\p{L}+"
    marks = r"\p{M}" if kind == "qwen35" else ""
    digits = r"\p{N}{1,3}" if kind in ("llama-bpe", "dbrx") else r"\p{N}"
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
    elif kind == "dbrx":
        first = pre_tokenizers.Split(Regex(split_pattern(kind)), "removed", invert=True)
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
    if kind != "dbrx":
        tokenizer.add_tokens([AddedToken(text, normalized=False) for text in MARKUP])
    if kind == "llama-bpe":
        tokenizer.add_special_tokens([BEGIN])
        begin = (BEGIN, tokenizer.token_to_id(BEGIN))
        tokenizer.post_processor = processors.TemplateProcessing(single=f"{BEGIN} $A", special_tokens=[begin])
    return tokenizer
