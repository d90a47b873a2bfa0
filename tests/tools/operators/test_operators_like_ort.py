"""Wherever ONNX Runtime runs a drawn node, cuelight gives its answer, but for the listed differences.

CUELIGHT_SEEDS=1000:5000 draws other nodes. A failure names each seed, with its node.
"""

import contextlib
import os
import re
from pathlib import Path

import pytest

import drawn_arithmetic  # noqa: F401
import drawn_control  # noqa: F401
import drawn_shapes  # noqa: F401
import drawn_windows  # noqa: F401
from node_draw import DRAWS, NodeDraw
from ort_comparison import DrawnNode, mismatch, our_answer
from ort_differences import known_difference
from ort_process import OrtProcess
from programs import cuelight

SEEDS = range(*map(int, os.environ.get("CUELIGHT_SEEDS", "0:150").split(":")))
# They draw numbers, have no attribute or size to vary, or are not in ONNX Runtime.
NOT_DRAWN = """Bernoulli Multinomial RandomNormal RandomNormalLike RandomUniform RandomUniformLike
    Optional OptionalGetElement OptionalHasElement SequenceConstruct SequenceEmpty
    CausalConvWithState LinearAttention"""
# These, and the operators of other domains, have their attributes swept by another file in this folder.
SWEPT = """RegexFullMatch StringConcat StringNormalizer StringSplit TfIdfVectorizer
    SimplifiedLayerNormalization Affine Crop DynamicSlice ImageScaler ParametricSoftplus Scale ScaledTanh"""


@pytest.fixture(scope="module")
def ort():
    with contextlib.closing(OrtProcess()) as process:
        yield process


@pytest.mark.parametrize("op", DRAWS)
def test_drawn_nodes_give_orts_answer(ort, op):
    faults, agreed = [], 0
    for seed in SEEDS:
        case = DRAWS[op](NodeDraw(op, seed))
        # Also where ONNX Runtime refuses the node: it must not crash cuelight.
        ours = our_answer(case, **({"device": "simulated:0"} if seed % 4 == 3 else {}))
        theirs = ort.answer(case)
        if theirs is None:
            continue
        if not (text := mismatch(ours, theirs)):
            agreed += 1
        elif not known_difference(node := DrawnNode(case), ours, theirs):
            faults.append(f"seed {seed}: {text}\n    {node}")
    assert not faults, f"{len(faults)} nodes differ:\n" + "\n".join(faults[:10])
    assert agreed >= len(SEEDS) // 10, "ONNX Runtime runs too few of the draws for a comparison"


def test_every_operator_is_drawn_or_swept():
    rows = cuelight("operators").stdout.splitlines()[2:]
    names = {row.split()[1] for row in rows}
    swept = {*SWEPT.split(), *(name for name in names if "." in name)}
    assert names == {*DRAWS, *NOT_DRAWN.split(), *swept}
    others = [path.read_text() for path in Path(__file__).parent.glob("*.py") if path != Path(__file__)]
    assert {name.rpartition(".")[2] for name in swept} <= set(re.findall(r"\w+", " ".join(others)))
