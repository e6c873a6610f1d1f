"""The data that is measured on."""

import io
from pathlib import Path

import numpy as np
from matplotlib import cbook
from PIL import Image

FASHION = Path("/usr/share/datasets/fashion-mnist")


def fashion() -> Path:
    if not FASHION.is_dir():
        raise SystemExit(f"There is no {FASHION}: install Debian's dataset-fashion-mnist.")
    return FASHION


def photos(folder: Path, count: int = 4000) -> Path:
    """JPEG files of ImageNet's usual shape and size: noisy crops of Matplotlib's photograph."""
    random, files = np.random.default_rng(0), []
    with Image.open(str(cbook.get_sample_data("grace_hopper.jpg", asfileobj=False))) as photo:
        whole = np.asarray(photo)
    for top in range(200):
        noisy = whole[top : top + 375, :500] + random.normal(0, 10, (375, 500, 3))
        encoded = io.BytesIO()
        Image.fromarray(noisy.clip(0, 255).astype(np.uint8)).save(encoded, "JPEG", quality=94)
        files.append(encoded.getvalue())
    for number in range(count):
        path = folder / f"class-{number % 10}" / f"{number}.jpg"
        path.parent.mkdir(parents=True, exist_ok=True)
        # A comment gives each file a size of its own, as real ones have.
        comment = b"\xff\xfe" + (2 + number).to_bytes(2) + bytes(number)
        content = files[number % len(files)]
        path.write_bytes(content[:2] + comment + content[2:])
    return folder
