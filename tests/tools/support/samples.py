"""Seeded arrays and tolerances, for tables of small cases."""

import dataclasses

import numpy as np

REALS = [np.float32, np.float64]
UNSIGNED = [np.uint8, np.uint16, np.uint32, np.uint64]
INTEGERS = [np.int8, np.int16, np.int32, np.int64, *UNSIGNED]
NUMBERS = REALS + INTEGERS
ELEMENTS = [*NUMBERS, np.float16, np.bool_]


def sample(shape, dtype=np.float32, seed=0):
    """Reals around 0, or integers from their type's whole range."""
    random = np.random.default_rng(seed)
    if dtype in INTEGERS:
        return random.integers(np.iinfo(dtype).min, np.iinfo(dtype).max, shape, dtype, endpoint=True)
    values = random.standard_normal(shape)
    return np.asarray(values > 0 if dtype == np.bool_ else (2 * values).astype(dtype))


def below(limit, shape, low=0, dtype=np.int64):
    return np.random.default_rng(1).integers(low, limit, shape).astype(dtype)


def within(case, rtol, atol=0):
    return dataclasses.replace(case, tolerance={"rtol": rtol, "atol": atol})


def exactly(cases):
    return (within(case, 0) for case in cases)
