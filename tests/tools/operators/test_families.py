"""An operator's rule and its CPU kernel are in family folders of the same name."""

import re
from pathlib import Path

ROOT = Path(__file__).resolve().parents[3]
ADDING_FUNCTION = re.compile(r"^void add_\w+_(?:rules|kernels)\(.*?}$(?=\n\n}  // namespace)", re.M | re.S)
OPERATOR = re.compile(r'"([A-Z]\w+)"|\b(k\w+Op)\b')


def families(folder):
    """The family of each operator that a file under `folder` adds."""
    return {
        literal or constant: source.parent.name
        for source in (ROOT / folder).glob("*/*.cpp")
        for function in ADDING_FUNCTION.findall(source.read_text())
        for literal, constant in OPERATOR.findall(function)
    }


def test_each_kernel_is_in_the_family_of_its_rule():
    rules, kernels = families("runtime/ops"), families("devices/cpu/kernels")
    assert set(kernels.values()) == set(rules.values()) - {"control", "text"}
    assert kernels["Conv"] == "convolution"
    assert {op: rules.get(op) for op in kernels} == kernels
