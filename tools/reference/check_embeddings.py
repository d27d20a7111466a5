"""Compares idem's embeddings with sentence-transformers', and its speed with PyTorch's and ONNX Runtime's.

All three get the same texts and threads, and their time includes tokenising and pooling; idem's also includes HTTP.
The rivals sort the texts by length, so that they pad little, and take the batch size that is fastest for them.
"""

import argparse
import ast
import base64
import json
import os
import socket
import statistics
import subprocess
import sysconfig
import time
import urllib.request
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime
import torch
from huggingface_hub import hf_hub_download
from sentence_transformers import CrossEncoder, SentenceTransformer
from tokenizers import Tokenizer

EMBEDDER, RERANKER = "sentence-transformers/all-MiniLM-L6-v2", "cross-encoder/ms-marco-MiniLM-L6-v2"
ONNX_EXPORT = "Xenova/all-MiniLM-L6-v2"
QUERIES = ["how do I parse a date?", "open a file for reading", "what does a decimal context do", "send an email"]
TOLERANCE = 0.002

Embed = Callable[[list[str]], Any]


def passages(count: int) -> list[str]:
    """Returns the first docstrings of 20 to 200 words in Python's standard library."""
    found: dict[str, None] = {}
    for path in sorted(Path(sysconfig.get_path("stdlib")).glob("*.py")):
        for node in ast.walk(ast.parse(path.read_bytes())):
            if isinstance(node, ast.Module | ast.ClassDef | ast.FunctionDef):
                words = (ast.get_docstring(node) or "").split()
                if 20 <= len(words) <= 200:
                    found[" ".join(words)] = None
        if len(found) >= count:
            break
    return list(found)[:count]


def post(url: str, body: dict[str, Any]) -> Any:
    with urllib.request.urlopen(url, json.dumps(body | {"truncate": True}).encode()) as reply:
        return json.load(reply)


@contextmanager
def serve(idem: str, model: str, threads: int) -> Iterator[str]:
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    command = [idem, "serve", model, "--device", "cpu", "--threads", str(threads), "--port", str(port)]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as server:
        try:
            assert server.stderr
            if not any("ready" in line for line in server.stderr):
                raise SystemExit(f"{' '.join(command)} failed")
            yield f"http://127.0.0.1:{port}"
        finally:
            server.kill()


def with_idem(url: str, texts: list[str]) -> Any:
    reply = post(url + "/v1/embeddings", {"input": texts, "encoding_format": "base64"})
    return np.stack([np.frombuffer(base64.b64decode(item["embedding"]), np.float32) for item in reply["data"]])


def with_onnx(session: Any, tokenizer: Any, texts: list[str], batch_size: int) -> Any:
    tokens = [encoding.ids for encoding in tokenizer.encode_batch_fast(texts)]
    order, vectors = sorted(range(len(texts)), key=lambda i: -len(tokens[i])), {}
    for start in range(0, len(order), batch_size):
        batch = order[start : start + batch_size]
        ids = np.zeros((len(batch), len(tokens[batch[0]])), np.int64)
        mask = np.zeros_like(ids)
        for row, i in enumerate(batch):
            ids[row, : len(tokens[i])], mask[row, : len(tokens[i])] = tokens[i], 1
        rows = session.run(None, {"input_ids": ids, "attention_mask": mask, "token_type_ids": np.zeros_like(ids)})[0]
        for row, i in enumerate(batch):
            mean = rows[row, : len(tokens[i])].mean(0)
            vectors[i] = mean / np.linalg.norm(mean)
    return np.stack([vectors[i] for i in range(len(texts))])


def timed(embed: Embed, texts: list[str]) -> tuple[float, Any]:
    time.sleep(0.2)  # until the last engine's threads have stopped spinning
    began = time.perf_counter()
    vectors = embed(texts)
    return time.perf_counter() - began, vectors


def tuned(name: str, embed: Callable[..., Any], texts: list[str]) -> tuple[str, Embed]:
    sample = sorted(texts, key=len)[len(texts) // 2 :][:64]  # as alike in length as a batch of the whole would be
    embed(sample, batch_size=32)
    size = min((1, 4, 8, 32), key=lambda n: timed(partial(embed, batch_size=n), sample)[0])
    return f"{name}, batches of {size}", partial(embed, batch_size=size)


def check_embedder(url: str, texts: list[str], threads: int, rounds: int) -> bool:
    model = SentenceTransformer(EMBEDDER, device="cpu")
    tokenizer = Tokenizer.from_file(hf_hub_download(EMBEDDER, "tokenizer.json"))
    tokenizer.no_padding()
    tokenizer.enable_truncation(model.max_seq_length)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    session = onnxruntime.InferenceSession(hf_hub_download(ONNX_EXPORT, "onnx/model.onnx"), options)
    rivals = [
        tuned("PyTorch", model.encode, texts),
        tuned("ONNX Runtime", partial(with_onnx, session, tokenizer), texts),
    ]
    engines: list[tuple[str, Embed]] = [*rivals, ("idem", partial(with_idem, url))]

    seconds: dict[str, list[float]] = {name: [] for name, _ in engines}
    vectors = {}
    for turn in range(rounds):
        for name, embed in engines[turn % 3 :] + engines[: turn % 3]:
            took, vectors[name] = timed(embed, texts)
            seconds[name].append(took)
    print(f"{len(texts)} passages, {sum(len(e.ids) for e in tokenizer.encode_batch(texts))} tokens, {threads} threads")
    errors = {name: np.abs(vectors[name] - vectors[rivals[0][0]]).max() for name in vectors}
    median = {name: statistics.median(times) for name, times in seconds.items()}
    for name, times in seconds.items():
        print(f"{name}: {median[name]:.2f} s ({min(times):.2f} to {max(times):.2f}), off by at most {errors[name]:.6f}")
    print(f"idem is {min(median[name] for name, _ in rivals) / median['idem']:.2f} times as fast as the faster rival")
    alone = all(
        with_idem(url, [texts[i]]).tobytes() == vectors["idem"][i].tobytes() for i in range(min(len(texts), 50))
    )
    print("alone, a text has", "the same bits" if alone else "OTHER BITS")
    return alone and bool(errors["idem"] <= TOLERANCE)


def check_reranker(url: str, texts: list[str]) -> bool:
    model, same, errors = CrossEncoder(RERANKER, device="cpu"), 0, []
    for query in QUERIES:
        want = model.predict([(query, text) for text in texts])
        results = post(url + "/v1/rerank", {"query": query, "documents": texts})["results"]
        same += [r["index"] for r in results] == np.argsort(-want, kind="stable").tolist()
        errors += [abs(r["relevance_score"] - want[r["index"]]) for r in results]
    print(f"reranker: the same order for {same} of {len(QUERIES)} queries, scores off by at most {np.max(errors):.6f}")
    return same == len(QUERIES)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--idem", default="idem", help="the binary")
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--passages", type=int, default=1000)
    parser.add_argument("--rounds", type=int, default=3)
    args = parser.parse_args()
    os.environ["RAYON_NUM_THREADS"] = os.environ["GOMAXPROCS"] = str(args.threads)
    torch.set_num_threads(args.threads)
    texts = passages(args.passages)
    with serve(args.idem, EMBEDDER, args.threads) as url:
        right = check_embedder(url, texts, args.threads, args.rounds)
    with serve(args.idem, RERANKER, args.threads) as url:
        right &= check_reranker(url, texts[:: max(len(texts) // 20, 1)])
    raise SystemExit(not right)


if __name__ == "__main__":
    main()
