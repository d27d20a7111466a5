"""Save seeded images as people do, and record what Pillow and transformers make of them, for internal/base/picture.

It needs Pillow 12.1: later releases resize some shapes in another order.
"""

import hashlib
import io
import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image, ImageFilter, ImageOps
from transformers import Idefics3ImageProcessorPil
from transformers.models.qwen2_vl.image_processing_pil_qwen2_vl import smart_resize

OUTPUT = Path(__file__).resolve().parents[2] / "internal/base/picture/testdata"
TILES = OUTPUT.parents[2] / "assemble/images/testdata"
RNG = np.random.default_rng(19)


def pattern(width: int, height: int) -> Image.Image:
    y, x, c = np.mgrid[:height, :width, :3]
    return Image.fromarray(((x * y + 7 * x + 13 * y + 85 * c) % 256).astype(np.uint8))


def digest(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()[:16]


def files() -> Iterator[tuple[str, Image.Image, dict[str, Any]]]:
    noise = Image.fromarray(RNG.integers(0, 256, (6, 8, 4), dtype=np.uint8))
    bands = [band.resize((23, 17), Image.Resampling.NEAREST).filter(ImageFilter.BoxBlur(1)) for band in noise.split()]
    rgba = Image.merge("RGBA", bands)
    rgb = rgba.convert("RGB")
    later = {"save_all": True, "append_images": [ImageOps.flip(rgba)]}
    for mode in ("1", "L", "LA", "P", "RGB", "RGBA"):
        yield f"mode-{mode.lower()}.png", (rgba if "A" in mode else rgb).convert(mode), {}
    yield "palette-alpha.png", rgba.quantize(40), {}
    yield "colour-key.png", rgb, {"transparency": rgb.getpixel((3, 3))}
    yield "grey-16.png", Image.fromarray(RNG.integers(0, 65536, (17, 23), dtype=np.uint16)), {}
    yield "animated.png", rgba, later
    yield "still.gif", rgb, {}
    yield "transparent.gif", rgb.quantize(16), {"transparency": 3}
    yield "animated.gif", rgb, later
    for name, subsampling in (("444", 0), ("422", 1), ("420", 2)):
        yield f"{name}.jpg", rgb, {"subsampling": subsampling}
    yield "progressive.jpg", rgb, {"progressive": True}
    yield "grey.jpg", rgb.convert("L"), {}
    yield "cmyk.jpg", rgb.convert("CMYK"), {}
    for lossless, kind in ((True, "lossless"), (False, "lossy")):
        yield f"{kind}.webp", rgb, {"lossless": lossless}
        yield f"{kind}-alpha.webp", rgba, {"lossless": lossless}
        yield f"{kind}-animated.webp", rgba, {"lossless": lossless, **later}
    for orientation in range(1, 9):
        exif = Image.Exif()
        exif.endian = "<>"[orientation % 2]
        exif[0x010F], exif[0x0112] = "camera", orientation
        yield f"turned-{orientation}.png", rgb.resize((5, 3)), {"exif": exif}
        if orientation == 6:
            yield "turned.jpg", rgb, {"exif": exif}
            yield "turned-lossless.webp", rgba, {"exif": exif, "lossless": True}


def seen(path: Path) -> Image.Image:
    image = ImageOps.exif_transpose(Image.open(io.BytesIO(path.read_bytes())))
    if image.mode == "I;16":  # Pillow would clip at 255
        image = Image.fromarray((np.asarray(image) >> 8).astype(np.uint8))
    return Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA")).convert("RGB")


def size(most: int) -> list[int]:
    return [int(v) for v in RNG.integers(1, most, 2)]


def resizes() -> Iterator[dict[str, Any]]:
    for i in range(60):
        source, target, resample = size(150), size(150), (1, 3)[i % 2]
        if i % 10 < 2:
            target[i % 2] = source[i % 2]
        pixels = pattern(*source).resize((target[0], target[1]), resample).tobytes()
        yield {"from": source, "to": target, "filter": resample, "digest": digest(pixels)}


def areas() -> Iterator[dict[str, Any]]:
    for width, height in [[640, 400], [100, 37], [80, 1040], [1, 1], [2000, 11], *(size(3000) for _ in range(30))]:
        high, wide = smart_resize(height, width, 32, 65536, 1 << 20)
        yield {"from": [width, height], "to": [wide, high]}


def tilings() -> Iterator[dict[str, Any]]:
    for i, source in enumerate([[1, 1], [300, 1], [1, 300], [64, 64], *(size(200) for _ in range(20))]):
        longest, split = (128, 96, 32)[i % 3], i % 5 != 4
        processor = Idefics3ImageProcessorPil(
            size={"longest_edge": longest},
            max_image_size={"longest_edge": 32},
            do_image_splitting=split,
            do_rescale=False,
            do_normalize=False,
        )
        result = processor([[pattern(*source)]], return_row_col_info=True)
        pixels = np.asarray(result["pixel_values"])[0].transpose(0, 2, 3, 1).astype(np.uint8)
        grid = [int(result["cols"][0][0]), int(result["rows"][0][0])]
        yield {"from": source, "longest": longest, "split": split, "to": grid, "digest": digest(pixels.tobytes())}


def main() -> None:
    for folder in ("saved", "seen"):
        (OUTPUT / folder).mkdir(parents=True, exist_ok=True)
    for name, image, options in files():
        image.save(OUTPUT / "saved" / name, **options)
        seen(OUTPUT / "saved" / name).save(OUTPUT / "seen" / f"{name}.png")
    TILES.mkdir(parents=True, exist_ok=True)
    for path, cases in ((OUTPUT / "resizes", resizes()), (TILES / "areas", areas()), (TILES / "tilings", tilings())):
        path.with_suffix(".json").write_text("[\n" + ",\n".join(map(json.dumps, cases)) + "\n]\n")


if __name__ == "__main__":
    main()
