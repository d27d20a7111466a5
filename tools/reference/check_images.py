"""Has a trained SmolVLM read a number, and compares idem's log-probabilities with those of transformers in float32."""

import argparse
import tempfile
from pathlib import Path

import numpy as np
import torch
import transformers
from PIL import Image, ImageDraw, ImageFont

import engines

LIMIT = 0.05
NUMBER = "4721"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--folder", type=Path, required=True, help="the float model")
    parser.add_argument("--model", type=Path, help="what idem runs, if not the folder")
    args = parser.parse_args()
    image = Image.new("RGB", (640, 150), "white")
    ImageDraw.Draw(image).text((200, 20), NUMBER, fill="navy", font=ImageFont.load_default(96))
    processor = transformers.Idefics3Processor.from_pretrained(args.folder, backend="pil")
    question = [{"type": "image"}, {"type": "text", "text": "What number is this?"}]
    prompt = processor.apply_chat_template([{"role": "user", "content": question}], add_generation_prompt=True)
    inputs = processor(text=prompt, images=[image], return_tensors="pt")
    model = transformers.AutoModelForImageTextToText.from_pretrained(args.folder, dtype=torch.float32)
    with torch.no_grad():
        result = model.generate(**inputs, max_new_tokens=16, return_dict_in_generate=True, output_logits=True)
    tokens, reference = result.sequences[0].tolist(), engines.log_softmax(torch.cat(result.logits).numpy())
    with tempfile.TemporaryDirectory() as folder:
        image.save(Path(folder) / "number.png")
        ours = engines.idem(args.model or args.folder, tokens[:-1], Path(folder) / "number.png")[-len(reference) :]
    answer, worst = processor.decode(ours.argmax(-1)), np.abs(ours - reference).max()
    print(f"{answer!r} after {len(tokens) - len(reference)} tokens: worst error {worst:.4f}")
    if not worst <= LIMIT or NUMBER not in answer:
        raise SystemExit(f"the error is over {LIMIT}, or the number is wrong")


if __name__ == "__main__":
    main()
