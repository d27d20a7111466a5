"""Asks a server for the number in a picture, through both SDKs.

Usage: read_number.py URL, where idem serves a trained model that reads images. It also needs Pillow.
"""

import base64
import io
import sys

import anthropic
import openai
from PIL import Image, ImageDraw, ImageFont

NUMBER = "4721"
QUESTION = "What number is written in the image?"


def picture() -> str:
    image = Image.new("RGB", (640, 160), "white")
    ImageDraw.Draw(image).text((200, 25), NUMBER, fill="black", font=ImageFont.load_default(96))
    file = io.BytesIO()
    image.save(file, "PNG")
    return base64.b64encode(file.getvalue()).decode()


def main(address: str) -> None:
    data = picture()
    url = f"data:image/png;base64,{data}"
    client = openai.OpenAI(base_url=f"{address}/v1", api_key="none")
    chat = client.chat.completions.create(
        model="any",
        messages=[
            {
                "role": "user",
                "content": [{"type": "image_url", "image_url": {"url": url}}, {"type": "text", "text": QUESTION}],
            }
        ],
        max_tokens=20,
        temperature=0,
    )
    response = client.responses.create(
        model="any",
        input=[
            {
                "role": "user",
                "content": [
                    {"type": "input_image", "image_url": url, "detail": "auto"},
                    {"type": "input_text", "text": QUESTION},
                ],
            }
        ],
        max_output_tokens=20,
        temperature=0,
    )
    message = anthropic.Anthropic(base_url=address, api_key="none").messages.create(
        model="any",
        messages=[
            {
                "role": "user",
                "content": [
                    {"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": data}},
                    {"type": "text", "text": QUESTION},
                ],
            }
        ],
        max_tokens=20,
        extra_body={"temperature": 0},
    )
    said = "".join(block.text for block in message.content if block.type == "text")
    answers = [chat.choices[0].message.content or "", response.output_text, said]
    for answer, usage in zip(answers, (chat.usage, response.usage, message.usage), strict=True):
        print(repr(answer), usage and usage.to_json(indent=None))
    if len(set(answers)) != 1 or NUMBER not in said:
        sys.exit(f"the answers must agree, and hold {NUMBER}")


if __name__ == "__main__":
    main(sys.argv[1])
