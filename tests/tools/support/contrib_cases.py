"""Cases of one node in ONNX Runtime's own domain, com.microsoft."""

import onnx
from onnx import helper

from programs import report
from reference_cases import one_node


def contrib_node(op, *inputs, opset=None, **options):
    """Like one_node, but `opset` is an attribute."""
    case = one_node(op, *inputs, **options)
    node = case.model.graph.node[0]
    node.domain = "com.microsoft"
    if opset is not None:
        node.attribute.append(helper.make_attribute("opset", opset))
    case.model.opset_import.append(helper.make_opsetid(node.domain, 1))
    return case


def planned_steps(folder, model):
    """The kernels of the model's steps, in order."""
    onnx.save(model, folder / "planned.onnx")
    return [step["kernel"] for step in report("inspect", folder / "planned.onnx")["schedule"]]
