"""Models that list no opset for ONNX's own operators, by a converter's fault or because they are cut."""

import numpy as np
import pytest
from onnx import TensorProto, helper
from onnxruntime.transformers.float16 import convert_float_to_float16

import cuelight
from ml_cases import ml_node
from reference_cases import Case, check_cases, one_node

X = np.float32([[-1.5, 0.25], [3, 1]])  # Exact in float16, and so are the results.


def converted_to_float16(case):
    del case.model.opset_import[0]
    case.model.graph.output[0].type.CopyFrom(helper.make_tensor_type_proto(TensorProto.FLOAT, X.shape))
    model = convert_float_to_float16(case.model, keep_io_types=True)
    assert "Cast" in [node.op_type for node in model.graph.node]
    assert "" not in [opset.domain for opset in model.opset_import]
    return Case(model, case.inputs)


def test_the_casts_that_a_converter_adds_need_no_opset(tmp_path):
    product = one_node("FusedMatMul", X, X, domain="com.microsoft")
    product.model.opset_import.append(helper.make_opsetid("com.microsoft", 1))
    cases = [ml_node("Binarizer", X, threshold=0.5), ml_node("Scaler", X, offset=[1.0], scale=[2.0]), product]
    check_cases(tmp_path, map(converted_to_float16, cases))


def test_a_file_that_is_cut_between_two_opsets_is_refused():
    """Softmax's default axis depends on the opset that is lost."""
    model = one_node("Softmax", X[None], opset=11).model
    model.opset_import.insert(0, helper.make_opsetid("ai.onnx.ml", 1))
    whole = model.SerializeToString()
    del model.opset_import[1]
    cuelight.InferenceSession(whole)
    with pytest.raises(cuelight.Error, match="no opset for ONNX's own operators; the file may be truncated"):
        cuelight.InferenceSession(whole[: model.ByteSize()])
