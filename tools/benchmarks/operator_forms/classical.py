"""Forms of the operators of classical machine learning, and of those on strings."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from onnx import numpy_helper

from benchmarks.operator_forms.form import F32, F64, I32, I64, ML, MS, TABLE, TEXT, Drawn, Form, floats, form

WORDS = [f"w{number}" for number in range(100)]


def numbers(count: int) -> list[float]:
    return [float(number) for number in np.random.default_rng(count).uniform(-1, 1, count)]


def forest(leaf_prefix: str) -> dict[str, Any]:
    """The attributes of 50 full trees of 63 nodes."""
    nodes = [(tree, node) for tree in range(50) for node in range(63)]
    leaves = [(tree, node) for tree, node in nodes if node >= 31]
    return {
        "nodes_treeids": [tree for tree, _ in nodes],
        "nodes_nodeids": [node for _, node in nodes],
        "nodes_featureids": [(tree + node) % 30 for tree, node in nodes],
        "nodes_modes": ["BRANCH_LEQ" if node < 31 else "LEAF" for _, node in nodes],
        "nodes_values": numbers(len(nodes)),
        "nodes_truenodeids": [2 * node + 1 if node < 31 else 0 for _, node in nodes],
        "nodes_falsenodeids": [2 * node + 2 if node < 31 else 0 for _, node in nodes],
        f"{leaf_prefix}_treeids": [tree for tree, _ in leaves],
        f"{leaf_prefix}_nodeids": [node for _, node in leaves],
        f"{leaf_prefix}_ids": [tree % 3 for tree, _ in leaves],
        f"{leaf_prefix}_weights": numbers(len(leaves)),
    }


def listed_forest() -> dict[str, Any]:
    """The same shape of forest, as TreeEnsemble lists it."""
    branches = [(tree, node) for tree in range(50) for node in range(31)]
    attributes: dict[str, Any] = {
        "tree_roots": [31 * tree for tree in range(50)],
        "nodes_featureids": [(tree + node) % 30 for tree, node in branches],
        "nodes_modes": numpy_helper.from_array(np.zeros(len(branches), np.uint8)),
        "nodes_splits": numpy_helper.from_array(np.array(numbers(len(branches)), F32)),
        "leaf_targetids": [leaf // 32 % 3 for leaf in range(50 * 32)],
        "leaf_weights": numpy_helper.from_array(np.array(numbers(50 * 32), F32)),
    }
    for way, side in (("true", 1), ("false", 2)):
        children = [(tree, 2 * node + side) for tree, node in branches]
        attributes[f"nodes_{way}leafs"] = [int(child >= 31) for _, child in children]
        attributes[f"nodes_{way}nodeids"] = [
            31 * tree + child if child < 31 else 32 * tree + child - 31 for tree, child in children
        ]
    return attributes


def ml() -> Iterator[Form]:
    x, few = floats(*TABLE), floats(1000, 30)
    for dtype in (F32, F64, I64):
        yield form(ML + "Scaler", Drawn(dtype, TABLE), offset=numbers(30), scale=numbers(30))
    yield form(ML + "Imputer", x, imputed_value_floats=numbers(30), replaced_value_float=float("nan"))
    yield form(ML + "Imputer", Drawn(I64, TABLE), imputed_value_int64s=[7], replaced_value_int64=0)
    yield from (form(ML + "Normalizer", Drawn(F32, TABLE, 0), norm=norm) for norm in ("MAX", "L1", "L2"))
    yield form(ML + "Binarizer", x)
    yield form(ML + "ArrayFeatureExtractor", x, [1, 5, 7, 20])
    yield form(ML + "FeatureVectorizer", x, x, inputdimensions=[30, 30])
    yield form(ML + "OneHotEncoder", Drawn(I64, (10000,), 0, 20), cats_int64s=list(range(20)))
    ids, names = Drawn(I64, (10000,), 0), Drawn(TEXT, (10000,))
    yield form(ML + "LabelEncoder", ids, keys_int64s=list(range(100)), values_floats=numbers(100), since=2)
    yield form(ML + "LabelEncoder", names, keys_strings=WORDS, values_int64s=list(range(100)), since=2)
    yield form(ML + "CategoryMapper", names, cats_strings=WORDS, cats_int64s=list(range(100)))
    for count in (1, 10):
        yield form(
            ML + "LinearRegressor",
            x,
            coefficients=numbers(30 * count),
            intercepts=numbers(count),
            targets=count,
        )
    for count, transform in ((2, "LOGISTIC"), (10, "SOFTMAX"), (10, "NONE")):
        yield form(
            ML + "LinearClassifier",
            x,
            coefficients=numbers(30 * count),
            intercepts=numbers(count),
            classlabels_ints=list(range(count)),
            post_transform=transform,
            outputs=2,
        )
    for kernel in ("RBF", "LINEAR"):
        svm: dict[str, Any] = {"kernel_type": kernel, "kernel_params": [0.03, 0.0, 3.0], "rho": [0.1]}
        svm |= {"support_vectors": numbers(200 * 30), "coefficients": numbers(200)}
        yield form(ML + "SVMRegressor", few, n_supports=200, **svm)
        yield form(
            ML + "SVMClassifier", few, vectors_per_class=[100, 100], classlabels_ints=[0, 1], outputs=2, **svm
        )
    yield form(ML + "TreeEnsembleRegressor", few, n_targets=3, **forest("target"))
    yield form(ML + "TreeEnsembleClassifier", few, classlabels_int64s=[0, 1, 2], outputs=2, **forest("class"))
    yield form(ML + "TreeEnsemble", few, n_targets=3, since=5, **listed_forest())
    yield form(ML + "ZipMap", floats(1000, 3), classlabels_int64s=[0, 1, 2])


def text() -> Iterator[Form]:
    words, lines = Drawn(TEXT, (5000,)), Drawn(TEXT, (500,), words=20)
    yield form("StringConcat", words, words)
    yield form("StringSplit", lines, outputs=2)
    yield form("StringNormalizer", words, case_change_action="UPPER", stopwords=WORDS[:5], locale="C")
    yield form("RegexFullMatch", words, pattern="w[1-4]+")
    yield form(MS + "Tokenizer", lines, mark=0, mincharnum=1, pad_value="#", tokenexp="[a-z0-9]+")
    yield form(MS + "MurmurHash3", Drawn(I32, (50000,)))
    yield form(
        "TfIdfVectorizer",
        Drawn(I64, (100, 200), 0),
        mode="TF",
        min_gram_length=1,
        max_gram_length=1,
        max_skip_count=0,
        ngram_counts=[0],
        ngram_indexes=list(range(100)),
        pool_int64s=list(range(100)),
    )
