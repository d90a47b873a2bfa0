"""TreeEnsembleRegressor, TreeEnsembleClassifier and TreeEnsemble against ONNX Runtime."""

import itertools
from collections import defaultdict

import numpy as np
import onnx
from onnx import helper, numpy_helper

import cuelight
from reference_cases import by_ort, check_cases, one_node

MODES = ["BRANCH_LEQ", "BRANCH_LT", "BRANCH_GTE", "BRANCH_GT", "BRANCH_EQ", "BRANCH_NEQ"]
TRANSFORMS = ["NONE", "SOFTMAX", "LOGISTIC", "SOFTMAX_ZERO", "PROBIT"]
AGGREGATES = ["AVERAGE", "SUM", "MIN", "MAX"]
FEATURES = 5
# Features and thresholds are both drawn from these, so that they are often equal.
NUMBERS = [-np.inf, -2.0, -0.1, -0.0, 0.0, 1e-40, 0.1, 1.0, 2.0, 3.0, 40.0, np.inf, np.nan]


def rows(random, count=40, dtype=np.float32):
    if np.issubdtype(dtype, np.integer):
        return random.integers(-3, 4, (count, FEATURES)).astype(dtype)
    return random.choice(NUMBERS, (count, FEATURES)).astype(dtype)


def ml_node(op, x, version=3, expected=by_ort, **attributes):
    case = one_node(op, x, outputs=2 if op.endswith("Classifier") else 1, expected=expected, **attributes)
    case.model.graph.node[0].domain = "ai.onnx.ml"
    case.model.opset_import.append(helper.make_opsetid("ai.onnx.ml", version))
    return case


def add_node(lists, tree, node, mode="LEAF", feature=0, value=0.0, links=(0, 0), tracks=0):
    fields = {"treeids": tree, "nodeids": node, "modes": mode, "featureids": feature, "values": value}
    fields |= {"truenodeids": links[0], "falsenodeids": links[1], "missing_value_tracks_true": tracks}
    for name, item in fields.items():
        lists[f"nodes_{name}"].append(item)


def add_weights(lists, prefix, tree, node, weights):
    for target, weight in weights:
        for name, item in {"treeids": tree, "nodeids": node, "ids": target, "weights": weight}.items():
            lists[f"{prefix}_{name}"].append(item)


def forest(random, prefix, weights_of, trees=11, modes=MODES):
    """`weights_of(tree)` draws the targets and weights of one leaf."""
    lists = defaultdict(list)
    for tree in range(trees):
        size = 2 * int(random.integers(0, 12)) + 1
        ids = random.permutation(size).tolist()
        # Each branch takes the next two nodes that have no parent yet.
        taken = 1
        for place, node in enumerate(ids):
            if taken < size and (taken == place + 1 or random.random() < 0.6):
                test = str(random.choice(modes)), int(random.integers(FEATURES)), random.choice(NUMBERS)
                add_node(lists, tree, node, *test, ids[taken : taken + 2], int(random.integers(2)))
                taken += 2
            else:
                add_node(lists, tree, node)
                add_weights(lists, prefix, tree, node, weights_of(tree))
    return dict(lists)


def leaf_kinds(random, targets, low=-1.0, high=1.0):
    """As boosting has them, as a random forest has, and a few targets in any order."""

    def weigh(chosen):
        return [(int(target), random.uniform(low, high)) for target in chosen]

    return [
        lambda tree: weigh([tree % targets]),
        lambda _: weigh(range(targets)),
        lambda _: weigh(random.integers(targets, size=random.integers(1, 4))),
    ]


def as_tensors(attributes, dtype):
    lists = ("nodes_values", "target_weights", "class_weights", "base_values")
    tensors = {name: np.array(items, dtype) for name, items in attributes.items() if name in lists}
    rest = {name: items for name, items in attributes.items() if name not in lists}
    return rest | {f"{name}_as_tensor": numpy_helper.from_array(items) for name, items in tensors.items()}


def test_regressors(tmp_path):
    random = np.random.default_rng(1)
    cases = []

    def add(x, targets, weights_of, modes=MODES, version=3, tensors=False, **more):
        lists = forest(random, "target", weights_of, modes=modes) | more
        lists = as_tensors(lists, x.dtype) if tensors else lists
        cases.append(ml_node("TreeEnsembleRegressor", x, version, n_targets=targets, **lists))

    for targets, aggregate in itertools.product((1, 2, 7, 40), AGGREGATES):
        for weights_of, has_base in itertools.product(leaf_kinds(random, targets), (False, True)):
            base = {"base_values": random.normal(size=targets).tolist()} if has_base else {}
            add(rows(random), targets, weights_of, aggregate_function=aggregate, **base)
    for targets, transform in itertools.product((1, 3), TRANSFORMS):
        add(rows(random), targets, leaf_kinds(random, targets, 0, 0.08)[1], post_transform=transform)
    for mode, dtype, tensors in itertools.product(MODES, (np.float32, np.float64), (False, True)):
        x, weights_of = rows(random, dtype=dtype), leaf_kinds(random, 2)[0]
        add(x, 2, weights_of, [mode], 3 if tensors else 1, tensors, base_values=[0.1, 0.2])
    for x in (rows(random, 0), rows(random, 1), rows(random, 3001)):
        add(x, 3, leaf_kinds(random, 3)[1])
    # An input of one axis is one row. ORT takes that only for one feature.
    x, lists = rows(random, 1), forest(random, "target", leaf_kinds(random, 1)[0]) | {"n_targets": 1}
    matrix = ml_node("TreeEnsembleRegressor", x, **lists)
    cases.append(
        ml_node("TreeEnsembleRegressor", x[0], expected=by_ort(matrix.model, matrix.inputs), **lists)
    )
    check_cases(tmp_path, cases)


def test_classifiers(tmp_path):
    random = np.random.default_rng(2)
    cases = []

    def add(labels, weights_of, bases=0, dtype=np.float32, trees=11, **more):
        more[f"classlabels_{'strings' if isinstance(labels[0], str) else 'int64s'}"] = labels
        more["base_values"] = random.uniform(0, 0.1, bases).tolist() or None
        lists = forest(random, "class", weights_of, trees)
        cases.append(ml_node("TreeEnsembleClassifier", rows(random, dtype=dtype), **lists, **more))

    for transform, bases in itertools.product(TRANSFORMS, (0, 5)):
        for weights_of in leaf_kinds(random, 5, 0, 0.04):
            add([9, 3, 4, -1, 7], weights_of, bases, post_transform=transform)
    for dtype in (np.float64, np.int64, np.int32):
        add([5, 6, 7], leaf_kinds(random, 3)[0], dtype=dtype)
    # A class that no tree scores does not win, even over negative scores.
    add([5, 6, 7, 8], leaf_kinds(random, 4, -1, -0.1)[2], trees=2)
    add(["a", "b", "c"], leaf_kinds(random, 3)[1])
    add(["no", "yes"], leaf_kinds(random, 1)[0])
    for bases in (0, 1):
        add([4], leaf_kinds(random, 1)[0], bases)

    # With PROBIT, ORT leaves the second of two scores unwritten.
    for transform, bases, low in itertools.product(TRANSFORMS[:4], (0, 1, 2), (-0.09, 0)):
        for weighed in ([0], [1], [0, 1]):

            def weights_of(_, weighed=weighed, low=low):
                return [(target, random.uniform(low, 0.09)) for target in weighed]

            add([7, 9], weights_of, bases, post_transform=transform)
    for bases in (0, 2):
        add([7, 9], leaf_kinds(random, 2)[2], bases, trees=1)
    check_cases(tmp_path, cases)


def test_chains_of_categories_and_very_deep_trees(tmp_path):
    x = np.float32([-1, 0, 1, 2, 2.5, 3, 5, 31, 32, 33, 100, 4000, 19999, 1e6, np.nan])[:, None]
    # Each branch leads to the first leaf or to the next branch, and the last to the second leaf.
    cases = []
    for mode, values, tracks in [("BRANCH_EQ", [1, 33, 2, 100, 2, 0], 0), ("BRANCH_EQ", [3, 40], 1)]:
        lists, count = defaultdict(list), len(values)
        for node, value in enumerate(values):
            add_node(lists, 0, node, mode, 0, float(value), (count + 1, node + 1), tracks)
        for node in (count, count + 1):
            add_node(lists, 0, node)
            add_weights(lists, "target", 0, node, [(0, float(node))])
        cases.append(ml_node("TreeEnsembleRegressor", x, n_targets=1, **lists))

    lists, depth = defaultdict(list), 20000
    for level in range(depth):
        add_node(lists, 0, 2 * level, "BRANCH_LEQ", 0, float(level), (2 * level + 1, 2 * level + 2))
        add_node(lists, 0, 2 * level + 1)
        add_weights(lists, "target", 0, 2 * level + 1, [(0, float(level))])
    add_node(lists, 0, 2 * depth)
    add_weights(lists, "target", 0, 2 * depth, [(0, float(depth))])
    expected = np.where(np.isnan(x), depth, np.clip(np.ceil(x), 0, depth)).astype(np.float32)
    cases.append(ml_node("TreeEnsembleRegressor", x, n_targets=1, expected=[expected], **lists))
    check_cases(tmp_path, cases)


def version_5(random, dtype, targets, trees=10):
    lists = defaultdict(list)

    def grow(depth):
        """A place, and whether that is among the leaves."""
        if depth == 0 or (depth < 4 and random.random() < 0.3):
            lists["leaf_targetids"].append(int(random.integers(targets)))
            lists["leaf_weights"].append(random.uniform(0, 0.09))
            return len(lists["leaf_weights"]) - 1, 1
        for way, (place, is_leaf) in (("true", grow(depth - 1)), ("false", grow(depth - 1))):
            lists[f"nodes_{way}nodeids"].append(place)
            lists[f"nodes_{way}leafs"].append(is_leaf)
        mode = int(min(random.integers(9), 6))
        if mode == 6:
            # ORT takes only whole numbers here. It may truncate a feature too, so 0 is left out.
            lists["membership_values"] += [
                *random.choice([-2, 1, 2, 3, 40], random.integers(1, 6)),
                np.nan,
            ]
        lists["nodes_modes"].append(mode)
        lists["nodes_featureids"].append(int(random.integers(FEATURES)))
        lists["nodes_splits"].append(random.choice(NUMBERS[:-1]))
        lists["nodes_missing_value_tracks_true"].append(int(random.integers(2)))
        return len(lists["nodes_modes"]) - 1, 0

    roots = [grow(4)[0] for _ in range(trees)]
    types = {
        "leaf_weights": dtype,
        "nodes_splits": dtype,
        "membership_values": dtype,
        "nodes_modes": np.uint8,
    }
    tensors = {name: numpy_helper.from_array(np.array(lists[name], kind)) for name, kind in types.items()}
    return {**lists, **tensors, "tree_roots": roots, "n_targets": targets}


def test_version_5(tmp_path):
    random = np.random.default_rng(3)
    settings = [{"aggregate_function": n} for n in range(4)] + [{"post_transform": n} for n in range(5)]
    cases = [
        ml_node("TreeEnsemble", rows(random, dtype=dtype), 5, **version_5(random, dtype, targets), **setting)
        for dtype, targets, setting in itertools.product((np.float32, np.float64), (1, 3), settings)
    ]
    # ORT has no kernel for float16, so it gets the same numbers as float32.
    lists, x = version_5(random, np.float16, 3), rows(random, dtype=np.float16)
    wide = {
        name: numpy_helper.from_array(numpy_helper.to_array(lists[name]).astype(np.float32))
        for name in ("leaf_weights", "nodes_splits", "membership_values")
    }
    single = ml_node("TreeEnsemble", x.astype(np.float32), 5, **lists | wide)
    expected = [by_ort(single.model, single.inputs)[0].astype(np.float16)]
    check_cases(tmp_path, [*cases, ml_node("TreeEnsemble", x, 5, expected, **lists)])


def test_faults_are_named(tmp_path):
    x = np.float32([[1, 2]])
    lists = defaultdict(list)
    add_node(lists, 0, 0, "BRANCH_LEQ", 1, 0.5, (1, 2))
    for node in (1, 2):
        add_node(lists, 0, node)
        add_weights(lists, "target", 0, node, [(0, 1.0)])
    one = numpy_helper.from_array(np.float32([1]))
    older = {
        "node 0 of tree 0 is on a cycle": {"nodes_falsenodeids": [0, 0, 0]},
        "nodes_truenodeids names node 7 of tree 0, which does not exist": {"nodes_truenodeids": [7, 0, 0]},
        "target_nodeids names node 2 of tree 4": {"target_treeids": [0, 4]},
        "tree 0 has two nodes with the id 1": {"nodes_nodeids": [0, 1, 1]},
        "the nodes of tree 0 are not listed together": {"nodes_treeids": [0, 1, 0]},
        "nodes_values has 2 items, but nodes_nodeids has 3": {"nodes_values": [0.0, 0.0]},
        "target_weights has 0 items, but target_ids has 2": {"target_weights": None},
        "the trees read feature 2, but the input has 2 features": {"nodes_featureids": [2, 0, 0]},
        "nodes_featureids has -1": {"nodes_featureids": [-1, 0, 0]},
        "target_ids has 1, but must be from 0 to 0": {"target_ids": [0, 1]},
        "nodes_modes has 'BRANCH'": {"nodes_modes": ["BRANCH", "LEAF", "LEAF"]},
        "base_values has 2 items, but must have 1 or none": {"base_values": [1.0, 2.0]},
        "both base_values and base_values_as_tensor": {"base_values": [1.0], "base_values_as_tensor": one},
        "n_targets is 0": {"n_targets": None},
        "'aggregate_function' must be": {"aggregate_function": "MEDIAN"},
    }
    cases = [
        ml_node("TreeEnsembleRegressor", x, expected=message, **{"n_targets": 1, **lists, **change})
        for message, change in older.items()
    ]
    cases.append(ml_node("TreeEnsembleRegressor", x[None], expected="1 or 2 axes", n_targets=1, **lists))
    nodes = {name: items for name, items in lists.items() if name.startswith("nodes_")}
    for message, labels in (("no tree gives row 0 a score", [1, 2, 3]), ("classlabels_int64s", None)):
        cases.append(ml_node("TreeEnsembleClassifier", x, 3, message, classlabels_int64s=labels, **nodes))

    def modes(mode):
        return numpy_helper.from_array(np.uint8([mode]))

    stump = {"tree_roots": [0], "n_targets": 1, "leaf_targetids": [0], "leaf_weights": one}
    stump |= {"nodes_modes": modes(0), "nodes_featureids": [0], "nodes_splits": one}
    stump |= {
        "nodes_truenodeids": [0],
        "nodes_falsenodeids": [0],
        "nodes_trueleafs": [1],
        "nodes_falseleafs": [1],
    }
    newer = {
        "node 0 is on a cycle": {"nodes_trueleafs": [0]},
        "nodes_falsenodeids names leaf 1, but there are 1": {"nodes_falsenodeids": [1]},
        "tree_roots names node -1": {"tree_roots": [-1]},
        "leaf_targetids has 3": {"leaf_targetids": [3]},
        "membership_values has no set for node 0": {"nodes_modes": modes(6)},
        "nodes_modes has 7": {"nodes_modes": modes(7)},
    }
    cases += [ml_node("TreeEnsemble", x, 5, message, **stump | change) for message, change in newer.items()]
    check_cases(tmp_path, cases)


def test_batches_share_the_trees_and_give_the_same_bits(tmp_path):
    random = np.random.default_rng(4)
    x = rows(random, 2000)
    lists = forest(random, "target", leaf_kinds(random, 3)[1], trees=300)
    model = ml_node("TreeEnsembleRegressor", x, n_targets=3, **lists).model
    model.graph.input[0].type.tensor_type.shape.dim[0].dim_param = "rows"
    onnx.save(model, tmp_path / "model.onnx")
    (expected,) = by_ort(model, {"x0": x})
    for threads in (1, 3):
        session = cuelight.InferenceSession(tmp_path / "model.onnx", threads=threads)
        session.run(None, {"x0": x[:1]})
        one_copy = session.memory_use().bytes
        for count in (1, 2, 7, 100, 2000):
            np.testing.assert_array_equal(session.run(None, {"x0": x[-count:]})[0], expected[-count:])
        assert 50_000 < one_copy <= session.memory_use().bytes < 2 * one_copy
