"""Log-probabilities after every token of a sequence, from idem and from llama.cpp's library."""

import ctypes
import subprocess
from ctypes import POINTER, c_char_p, c_float, c_int8, c_int32, c_void_p
from pathlib import Path
from typing import Any

import numpy as np

REPOSITORY = Path(__file__).resolve().parents[2]


def log_softmax(logits: Any) -> Any:
    shifted = logits.astype(np.float64) - logits.max(-1, keepdims=True)
    return shifted - np.log(np.exp(shifted).sum(-1, keepdims=True))


def idem(model: Path, tokens: list[int], image: Path | None = None) -> Any:
    flags = ["-image", str(image.resolve())] if image else []
    command = ["go", "run", "./tools/logits", *flags, str(model.resolve()), *map(str, tokens)]
    rows = subprocess.run(command, cwd=REPOSITORY, check=True, stdout=subprocess.PIPE).stdout
    return log_softmax(np.frombuffer(rows, "<f4").reshape(len(tokens), -1))


class Defaults(ctypes.Structure):
    """Room for either of llama.h's parameter structs, which are passed back unread."""

    _fields_ = (("opaque", c_void_p * 64),)


class Batch(ctypes.Structure):
    _fields_ = (
        ("n_tokens", c_int32),
        ("token", POINTER(c_int32)),
        ("embd", c_void_p),
        ("pos", c_void_p),
        ("n_seq_id", c_void_p),
        ("seq_id", c_void_p),
        ("logits", POINTER(c_int8)),
    )


class LlamaCpp:
    """libllama with its default settings, which hold 512 tokens.

    From a batch of 32 tokens on, a build with BLAS dequantises the weights and keeps activations in floats.
    Smaller batches run on llama.cpp's own int8 kernels, as decoding always does.
    """

    def __init__(self, library: Path, batch: int) -> None:
        self.batch = batch
        self.library = ctypes.CDLL(str(library))
        self.silence = ctypes.CFUNCTYPE(None, c_int32, c_char_p, c_void_p)(lambda *_: None)
        self.call("log_set", None, self.silence, None)
        self.call("backend_init", None)

    def call(self, name: str, result: Any, *args: Any) -> Any:
        function = getattr(self.library, "llama_" + name)
        function.restype = result
        return c_void_p(function(*args)) if result is c_void_p else function(*args)

    def __call__(self, path: Path, tokens: list[int]) -> Any:
        model = self.call("model_load_from_file", c_void_p, bytes(path), self.call("model_default_params", Defaults))
        if not model:
            raise SystemExit(f"llama.cpp cannot load {path}")
        context = self.call("init_from_model", c_void_p, model, self.call("context_default_params", Defaults))
        if not context:
            raise SystemExit(f"llama.cpp cannot start {path}")
        self.call("set_n_threads", None, context, 1, 1)
        vocabulary = self.call("vocab_n_tokens", c_int32, self.call("model_get_vocab", c_void_p, model))
        rows = []
        for start in range(0, len(tokens), self.batch):
            part = tokens[start : start + self.batch]
            n = len(part)
            if self.call("decode", c_int32, context, Batch(n, (c_int32 * n)(*part), logits=(c_int8 * n)(*[1] * n))):
                raise SystemExit(f"llama.cpp cannot run {path}")
            logits = self.call("get_logits", POINTER(c_float), context)
            rows.append(log_softmax(np.ctypeslib.as_array(logits, (n, vocabulary))))
        self.call("free", None, context)
        self.call("model_free", None, model)
        return np.concatenate(rows)
