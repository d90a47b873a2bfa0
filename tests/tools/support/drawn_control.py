"""Draws of control flow and of sequences, each as a small graph."""

import numpy as np

from builders import parse_model
from drawn_shapes import joinable
from node_draw import draws
from reference_cases import Case


def _graph(d, outputs, nodes, **inputs):
    """Its inputs have open sizes, and its outputs no declared type."""
    kinds = {"float32": "float", "int64": "int64", "bool": "bool"}
    ports = ", ".join(
        f"{kinds[value.dtype.name]}{_open(value.ndim)} {name}" for name, value in inputs.items()
    )
    return Case(parse_model(f"({ports}) => ({outputs}) {{ {nodes} }}", opset=max(d.opset, 11)), inputs)


def _open(rank):
    return f"[{','.join('?' * rank)}]" if rank else ""


def _floats(d, shape):
    return d.values(shape, dtype=np.float32)


@draws("If")
def branch(d):
    nodes = f"""y = If(c) <then_branch = a () => (float[] p) {{ p = Neg(x) }},
        else_branch = b () => (float[] q) {{ q = {d.choice(("Abs", "Identity", "ReduceSum"))}(x) }}>"""
    c = np.full([1] * d.randint(0, 2), d.chance(0.5))
    return _graph(d, "y", nodes, c=c, x=_floats(d, d.shape()))


@draws("Loop")
def loop(d):
    x = _floats(d, d.shape(1, 3))
    count, first = d.choice((("n", "c"), ("n", "c"), ("n", '""'), ('""', "c"), ('""', '""')))
    c = d.single(d.chance(0.8), bool)
    flag = "bool[1]" if (c.ndim if first == "c" else d.chance(0.5)) else "bool"
    carried = d.choice(("Add(v, x)", "Concat <axis = 0> (v, x)"))
    row = d.choice(
        ("Relu(x)", "Identity(x)", "ReduceSum <keepdims = 0> (x)", "Cast <to = 1> (i)", "Where(go, x, x)")
    )
    nodes = f"""last, rows = Loop({count}, {first}, x) <body = b (int64 i, {flag} go, float[] v)
        => (bool[] on, float[] w, float[] row) {{ on = Less(i, stop)  w = {carried}  row = {row} }}>"""
    stop, n = d.single(d.randint(0, 3)), d.single(d.randint(-1, 4))
    return _graph(d, "last, rows", nodes, x=x, n=n, c=c, stop=stop)


@draws("Scan")
def scan(d):
    x = _floats(d, d.shape(1, 3))
    axis = d.axis(x.ndim)
    nodes = f"""last, rows = Scan(first, x) <num_scan_inputs = 1, scan_input_axes = [{axis}],
        scan_input_directions = [{d.randrange(2)}], scan_output_axes = [{d.axis(x.ndim)}],
        scan_output_directions = [{d.randrange(2)}],
        body = b (float[] v, float[] item) => (float[] w, float[] row) {{
            w = Add(v, item)  row = Neg(w) }}>"""
    return _graph(d, "last, rows", nodes, x=x, first=_floats(d, np.delete(x.shape, axis)))


@draws("SplitToSequence")
def split_to_sequence(d):
    shape = d.shape(1)
    axis, sizes = d.axis(len(shape)), d.choice(([1] * d.size(), [d.size(3) for _ in range(d.size(3))]))
    split = d.option(np.array(1), np.array(d.randint(1, 3)), np.array(sizes))
    if split is not None and split.ndim and sizes:
        shape[axis] = sum(sizes)
    split = split if split is None else split.astype(d.dtype(1))
    return d.case(d.values(shape), split, axis=axis, keepdims=d.option(0, 0, 1))


@draws("ConcatFromSequence")
def concat_from_sequence(d):
    shape, stacks = d.shape(1), d.randrange(2)
    axis = d.axis(len(shape) + stacks)
    shapes = [shape] * d.randint(1, 3) if stacks else joinable(d, shape, axis)
    inputs = {f"x{place}": _floats(d, own) for place, own in enumerate(shapes)}
    nodes = f"""s = SequenceConstruct({", ".join(inputs)})
        y = ConcatFromSequence <axis = {axis}, new_axis = {stacks}> (s)"""
    return _graph(d, "y", nodes, **inputs)


@draws("SequenceAt SequenceErase SequenceInsert SequenceLength SequenceMap")
def on_a_sequence(d):
    x = _floats(d, d.shape(1, 3))
    place = d.choice(("", ", at"))
    call = {
        "SequenceAt": "(s, at)",
        "SequenceErase": f"(s{place})",
        "SequenceInsert": f"(s, x{place})",
        "SequenceLength": "(s)",
        "SequenceMap": "(s, x) <body = b (float[] item, float[] all) => (float[] r) { r = Add(item, all) }>",
    }[d.op]
    at = d.single(d.randint(-len(x) - 1, len(x)))
    return _graph(d, "y", f"s = SplitToSequence(x)  y = {d.op}{call}", x=x, at=at)
