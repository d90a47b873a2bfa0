"""rapidocr_read.py FOLDER: finds and reads the lines of text in pictures."""

import sys
from pathlib import Path

import numpy as np

# RapidOCR would import this during the load, whose time is measured.
import onnxruntime  # noqa: F401
from rapidocr import RapidOCR

from applications.measuring import measure


def read(engine: RapidOCR, picture: Path) -> object:
    found = engine(picture)
    return {"lines": found.txts, "boxes": found.boxes.tolist(), "scores": np.array(found.scores)}


measure(RapidOCR, read, sorted(Path(sys.argv[1]).iterdir()))
