"""Slips that must not cost a user a right answer or a deadline."""

import numpy as np
import onnx
import pytest

from builders import floats, parse_model, save_model
from programs import cuelight, run
from python_models import session_of


def test_a_long_product_of_constants_is_left_to_the_run_and_its_deadline():
    graph = "() => (float y) { c = ConstantOfShape(s) p = MatMul(c, c) y = ReduceSum<keepdims=0>(p) }"
    session = session_of(graph, {"s": np.array([6000, 6000])}, threads=1, timeout=0.01)
    with pytest.raises(TimeoutError, match="deadline"):
        session.run(None, {})


@pytest.mark.parametrize("symbol", ["-1", "size"])
def test_one_name_for_a_height_and_a_width_does_not_tie_them(symbol, tmp_path):
    model = parse_model("(float[h,w] x) => (float[h,w] y) { y = Neg(x) }")
    for dim in model.graph.input[0].type.tensor_type.shape.dim:
        dim.dim_param = symbol
    onnx.save(model, tmp_path / "model.onnx")
    assert run(tmp_path / "model.onnx", {"x": np.ones((2, 3), np.float32)})[0].tolist() == [[-1] * 3] * 2


def test_fixed_sizes_untie_a_symbol(subtract):
    inputs = {"a": floats(5, 7), "b": floats(1)}
    assert run(subtract, inputs, "--input-shape=a:2;b:1")[0].tolist() == [4, 6]


def test_a_scope_with_no_step_is_pointed_out(tmp_path):
    model = save_model(
        tmp_path / "model.onnx", "(float[2,2] x) => (float[2,2] y) { [flat] f = Flatten(x) y = Neg(f) }"
    )
    assert "scope 's' is empty" in cuelight("inspect", model, "--scope=s=flat").stderr


def test_a_plans_scope_does_not_stand_in_the_way_of_other_outputs(tmp_path):
    model = save_model(
        tmp_path / "model.onnx", "(float[2] x) => (float[2] y) { n = Neg(x) [last] y = Abs(n) }"
    )
    cuelight("compile", model, "-o", tmp_path / "plan", "--scope=s=last", "--strict-scope-check=s=abort")
    assert run(tmp_path / "plan", {"x": floats(1, 2)}, "--outputs=n")[0].tolist() == [-1, -2]
