"""Writes seven.png beside this file."""

from pathlib import Path

import numpy as np
from PIL import Image

HERE = Path(__file__).parent
FULL_INK = 16


def main() -> None:
    ink = np.load(HERE / "digits.npy")[7, 0]
    image = Image.fromarray((255 * (1 - ink / FULL_INK)).round().astype(np.uint8))
    image.resize((96, 96), Image.Resampling.BICUBIC).save(HERE / "seven.png", optimize=True)


if __name__ == "__main__":
    main()
