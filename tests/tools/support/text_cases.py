"""Tensors of strings, and models that use them."""

import numpy as np

WORDS = ["", "a", "B", "ab", "a b", "zebra", "Ärger", "été", "Ξέφως", "日本語", "🙂", "x" * 70]


def strings(values):
    return np.array(values, dtype=object)


def words(random, *shape):
    return strings(WORDS)[random.integers(len(WORDS), size=int(np.prod(shape)))].reshape(shape)
