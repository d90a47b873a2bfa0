"""Seeded random graphs match ONNX Runtime, fused or not, and a near miss of a pattern is never fused.

CUELIGHT_SEEDS=1000:5000 tries other graphs. A failure names the folder of its graph, which ends in the seed.
"""

import os
from collections import defaultdict

import onnx
import pytest

from benchmarks.tensor_files import input_arguments
from programs import SIMULATED_GPU, report
from random_graph import RandomGraph
from random_layers import LAYERS
from random_operators import OPERATORS
from random_patterns import PATTERNS
from reference_cases import by_ort, check_cases

SEEDS = range(*map(int, os.environ.get("CUELIGHT_SEEDS", "0:150").split(":")))


def random_graph(seed):
    """A case, its uses of patterns, and the builders that made it."""
    graph, builders = RandomGraph(seed), []
    length = graph.randint(3, 14)
    while len(builders) < length:
        builder = graph.choice(PATTERNS if graph.chance(0.45) else OPERATORS + LAYERS)
        if graph.grow(builder):
            builders.append(builder)
    case = graph.case(f"seed{seed}")
    case.expected = by_ort(case.model, case.inputs)
    return case, graph.pattern_uses, builders


@pytest.fixture(scope="module")
def graphs():
    return [random_graph(seed) for seed in SEEDS]


def test_every_kind_of_node_is_drawn(graphs):
    assert {builder for _, _, builders in graphs for builder in builders} == {*OPERATORS, *LAYERS, *PATTERNS}


@pytest.mark.parametrize(
    "options",
    [
        (),
        ("--no-fuse",),
        (SIMULATED_GPU,),
        (SIMULATED_GPU, "--no-fuse"),
        (SIMULATED_GPU, "--streams=3", "--threads=3"),
    ],
    ids=" ".join,
)
def test_they_match_ort(graphs, options, tmp_path):
    check_cases(tmp_path, [case for case, _, _ in graphs], *options)


def test_patterns_are_fused_and_near_misses_are_not(graphs, tmp_path):
    whole, flawed = defaultdict(list), defaultdict(list)
    for case, pattern_uses, _ in graphs:
        onnx.save(case.model, path := tmp_path / f"{case.model.graph.name}.onnx")
        schedule = report("inspect", path, *input_arguments(case.inputs, tmp_path))["schedule"]
        steps = [set(step["nodes"]) for step in schedule]
        for use in pattern_uses:
            assert all(any(node in step for step in steps) for node in use.nodes), (path, use)
            is_fused = any(step.issuperset(use.nodes) for step in steps)
            assert not (use.flaw and is_fused), (path, use)
            (flawed if use.flaw else whole)[use.pattern].append(is_fused)
    assert len(whole) == len(flawed) == len(PATTERNS)
    for pattern, fused in whole.items():
        assert min(len(fused), len(flawed[pattern])) >= 5, pattern
        # Not all, as two patterns may want one node, and some shapes do not suit a fused kernel.
        assert sum(fused) >= 0.75 * len(fused), pattern
