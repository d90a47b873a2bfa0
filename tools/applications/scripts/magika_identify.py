"""magika_identify.py FOLDER: finds the types of files, one at a time and then many in one call."""

import sys
from pathlib import Path

import numpy as np
from magika import Magika

from applications.measuring import measure


def identify(magika: Magika, paths: list[Path]) -> object:
    return [
        {"label": str(found.output.label), "guess": str(found.dl.label), "score": np.array(found.score)}
        for found in magika.identify_paths(paths)
    ]


files = sorted(Path(sys.argv[1]).iterdir())
measure(Magika, identify, [*([file] for file in files[::2]), files[1::2]])
