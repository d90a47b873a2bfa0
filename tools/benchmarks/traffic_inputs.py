"""Inputs whose shape is new in each run. A shape recurs only after it has left cuelight's cache.

Run 0 has the largest, so that what memory grows by afterwards is what shapes leave behind.
"""

from collections.abc import Callable

import numpy as np

from benchmarks.tensor_files import Inputs


def _size(run: int, least: int, count: int) -> int:
    """Each of `count` sizes once, in a scattered order."""
    return least + count - 1 - run * 37 % count


def speech(run: int) -> Inputs:
    """20 to 319 phonemes, spoken without noise so that engines agree."""
    length = _size(run, 20, 300)
    return {
        "input": np.random.default_rng(run).integers(3, 120, (1, length)),
        "input_lengths": np.array([length]),
        "scales": np.array([0, 1, 0], np.float32),
    }


def text_line(run: int) -> Inputs:
    return {"x": np.random.default_rng(run).random((1, 3, 48, _size(run, 100, 600)), np.float32)}


def image(run: int) -> Inputs:
    """Lines of marks, on 192 to 704 pixels a side, in the multiples of 32 that a detector takes."""
    cells = np.random.default_rng(run).choice([-1, 1, 1], (16 * (18 - run % 13), 16 * (22 - run % 17)))
    cells[np.arange(len(cells)) % 16 >= 6] = 1
    return {"x": np.tile(cells.repeat(2, 0).repeat(2, 1).astype(np.float32), (1, 3, 1, 1))}


def sentence(run: int) -> Inputs:
    ids = np.random.default_rng(run).integers(1000, 30000, (1, _size(run, 4, 125)))
    return {"input_ids": ids, "attention_mask": np.ones_like(ids), "token_type_ids": np.zeros_like(ids)}


TRAFFIC: dict[str, Callable[[int], Inputs]] = {
    "varied-speech": speech,
    "varied-ocr": text_line,
    "varied-images": image,
    "varied-sentences": sentence,
}
