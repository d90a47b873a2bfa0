"""`tools/bench --rows operators`: its forms, its comparison and its tables."""

import numpy as np
import pytest

from benchmarks.operator_forms import FAMILIES, UNTIMED
from benchmarks.operator_forms.form import floats, form, rounded
from benchmarks.operator_table import Timing, operator_lines
from benchmarks.time_operators import matches, operators_without_forms, selected, time_form


def test_every_operator_has_a_form_or_a_reason(monkeypatch):
    assert operators_without_forms() == []
    monkeypatch.delitem(UNTIMED, "Loop")
    assert operators_without_forms() == ["Loop"]


@pytest.mark.parametrize("family", FAMILIES)
def test_both_engines_run_a_form_and_agree(family):
    assert time_form(*selected([family])[0], seconds=0).outputs_match


def test_an_unknown_name_is_refused():
    with pytest.raises(SystemExit, match="no form of 'Rellu'"):
        selected(["Relu", "Rellu"])


def test_differences_are_seen():
    plain, x = form("Relu", floats(2)), np.float32([1, 100])
    assert not matches(plain, x + np.float32(0.02), x)
    assert not matches(plain, np.uint8([1, 2]), np.uint8([1, 3]))
    assert matches(rounded(plain), np.uint8([1, 2]), np.uint8([1, 3]))
    assert not matches(rounded(plain), np.uint8([1, 2]), np.uint8([1, 4]))


def test_slow_and_wrong_forms_are_listed():
    cases = [("fast", 1, True), ("slow", 10, True), ("wrong", 2, False)]
    timings = [Timing("unary", "Abs", name, us, 2, is_right) for name, us, is_right in cases]
    lines = list(operator_lines(timings, lists_all=False))
    assert lines[1] == "| unary | 1 | 3 | 1.00 | 0.20, Abs | 1 |"
    assert lines[-2:] == ["| `slow` | 10 | 2 | 0.20 |", "| `wrong` | 2 | 2 | 1.00 WRONG |"]
