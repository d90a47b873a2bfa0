"""ddddocr_read.py FOLDER [--beta]: reads captchas, and finds the letters' boxes in some of them."""

import sys
from pathlib import Path

from ddddocr import DdddOcr

from applications.measuring import measure


def load() -> tuple[DdddOcr, DdddOcr]:
    return DdddOcr(beta="--beta" in sys.argv, show_ad=False), DdddOcr(det=True, show_ad=False)


def read(models: tuple[DdddOcr, DdddOcr], request: tuple[bytes, bool]) -> object:
    (reader, detector), (picture, wants_boxes) = models, request
    boxes = detector.detection(picture) if wants_boxes else []
    return {"text": reader.classification(picture), "boxes": boxes}


pictures = sorted(Path(sys.argv[1]).iterdir())
measure(load, read, [(path.read_bytes(), number % 10 == 0) for number, path in enumerate(pictures)])
