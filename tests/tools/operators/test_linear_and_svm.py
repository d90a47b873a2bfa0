"""Linear models and SVMs, against ONNX Runtime."""

import itertools

import numpy as np
import onnx

import cuelight
from builders import floats
from ml_cases import ml_node, normal
from reference_cases import by_ort, check_cases

TRANSFORMS = ["NONE", "LOGISTIC", "SOFTMAX", "SOFTMAX_ZERO", "PROBIT"]
KERNELS = [("LINEAR", 0.0), ("POLY", 2.0), ("POLY", 3.0), ("POLY", 4.0), ("RBF", 0.0), ("SIGMOID", 0.0)]


def labels(classes, as_strings=False):
    if as_strings:
        return {"classlabels_strings": [f"é{9 - place}" for place in range(classes)]}
    return {"classlabels_ints": [70 - 9 * place for place in range(classes)]}


def linear(op, random, x, columns, **options):
    """Unless x is large, its scores are near 0.3: PROBIT needs 0 to 1, and loses digits near 0.5."""
    weights = {
        "coefficients": normal(random, columns, x.shape[-1]) / 40,
        "intercepts": 0.3 + normal(random, columns) / 40,
    }
    return ml_node(op, x, **(weights | options))


def svc(random, x, counts, kernel=("RBF", 0.0), probabilities=False, as_strings=False, **options):
    classes, vectors = len(counts), sum(counts)
    pairs = classes * (classes - 1) // 2
    attributes = labels(classes, as_strings) | {
        "vectors_per_class": counts,
        "support_vectors": normal(random, vectors, x.shape[-1]),
        "coefficients": normal(random, classes - 1, vectors),
        "rho": normal(random, pairs) / 4,
        "kernel_type": kernel[0],
        "kernel_params": [0.5 / x.shape[-1], 0.25, kernel[1]],
    }
    if probabilities:
        attributes |= {"prob_a": -1 + normal(random, pairs) / 4, "prob_b": normal(random, pairs) / 4}
    return ml_node("SVMClassifier", x, outputs=2, **(attributes | options))


def test_linear_models(tmp_path):
    random, cases = np.random.default_rng(0), []
    for transform, columns in itertools.product(TRANSFORMS, [1, 2, 5]):
        x = normal(random, 9, 6) * (0.25 if transform == "PROBIT" else 20)
        options = {"post_transform": transform}
        cases.append(linear("LinearRegressor", random, x, columns, targets=columns, **options))
        # ONNX Runtime leaves half of the scores unwritten for one row of coefficients with PROBIT.
        for as_strings in [] if (transform, columns) == ("PROBIT", 1) else [False, True]:
            classes = labels(max(columns, 2), as_strings)
            cases.append(linear("LinearClassifier", random, x, columns, outputs=2, **classes, **options))
    for shape in [(6,), (0, 6), (1, 1), (3000, 17)]:
        x = normal(random, *shape) * 20
        cases.append(linear("LinearRegressor", random, x, 3, targets=3))
        for dtype in ("float32", "float64", "int32", "int64"):
            cases.append(linear("LinearClassifier", random, x.astype(dtype), 3, outputs=2, **labels(3, True)))
    x = normal(random, 4, 3)
    cases += [linear("LinearRegressor", random, x, 2, targets=2, intercepts=b) for b in (None, [1.0])]
    # Ties, and a NaN in a later column.
    rows = floats(0, 0, np.inf, 1, np.nan, 1).reshape(3, 2)
    weights = {"coefficients": floats(1, 1, 0, 1, 1, 2), "intercepts": floats(0, 0, 0)}
    cases.append(ml_node("LinearClassifier", rows, outputs=2, **weights, **labels(3)))
    check_cases(tmp_path, cases)


def test_probit_of_one_score_is_given_for_both_classes(tmp_path):
    x, options = floats(0.2, 0.7).reshape(2, 1), {"outputs": 2, "post_transform": "PROBIT", **labels(2)}
    both = ml_node("LinearClassifier", x, coefficients=[-1.0, 1.0], intercepts=[1.0, 0.0], **options)
    expected = [np.array([61, 61]), by_ort(both.model, both.inputs)[1]]
    one = ml_node("LinearClassifier", x, coefficients=[1.0], intercepts=[0.0], expected=expected, **options)
    check_cases(tmp_path, [one])


def test_svm_classifiers(tmp_path):
    random, cases = np.random.default_rng(1), []
    for kernel, counts, probabilities in itertools.product(KERNELS, [[3, 2], [2, 9, 1, 5]], [False, True]):
        cases.append(svc(random, normal(random, 11, 19), counts, kernel, probabilities))
    for transform, counts, probabilities in itertools.product(TRANSFORMS, [[3, 2], [2, 4, 3]], [False, True]):
        if transform != "PROBIT" or probabilities:
            x = normal(random, 7, 3)
            cases.append(svc(random, x, counts, KERNELS[4], probabilities, True, post_transform=transform))
    for shape, dtype in [((4,), "float64"), ((0, 4), "float32"), ((700, 4), "int64"), ((5, 4), "int32")]:
        cases.append(
            svc(random, (normal(random, *shape) * 2).astype(dtype), [20, 30, 25], probabilities=True)
        )
    # Features far from zero, where distances by way of a matrix product would have no digits left.
    far = {"support_vectors": 3000 + normal(random, 5, 37)}
    cases.append(svc(random, 3000 + normal(random, 400, 37), [3, 2], **far))
    for classes, least, transform in itertools.product([1, 2, 4], [-1, 0], TRANSFORMS[:3]):
        weights = random.uniform(least, 1, (classes, 3)).astype(np.float32)
        options = {"rho": [0.1], "kernel_params": [0.0] * 3, "post_transform": transform, **labels(classes)}
        cases.append(
            ml_node("SVMClassifier", normal(random, 30, 3), outputs=2, coefficients=weights, **options)
        )
    check_cases(tmp_path, cases)


def test_svm_regressors(tmp_path):
    random, cases = np.random.default_rng(2), []
    for (kernel, degree), vectors, one_class in itertools.product(KERNELS, [0, 7], [0, 1]):
        case = ml_node(
            "SVMRegressor",
            normal(random, *((5,) if degree == 2 else (12, 5))),
            n_supports=vectors,
            support_vectors=normal(random, vectors, 5) if vectors else None,
            coefficients=normal(random, vectors or 5),
            rho=[0.2],
            kernel_type=kernel,
            kernel_params=[0.1, 0.5, degree],
            one_class=one_class,
            post_transform=TRANSFORMS[len(cases) % 5],
        )
        cases.append(case)
    check_cases(tmp_path, cases)


def test_tables_that_do_not_fit_are_refused(tmp_path):
    random = np.random.default_rng(4)
    x = normal(random, 2, 3)
    classifier_faults = {
        "it has 7 coefficients, which do not divide among 3": {"coefficients": [1.0] * 7},
        "has shape [2,3], but the model takes [rows,4]": {"coefficients": [1.0] * 12},
        "it has 2 class labels, but its intercepts are for 3": labels(2),
        "it needs classlabels_ints": {"classlabels_ints": None},
        "it needs intercepts": {"intercepts": None},
        "post_transform is 'TANH'": {"post_transform": "TANH"},
    }
    svm_faults = {
        "vectors_per_class has -1": {"vectors_per_class": [4, -1, 3]},
        "vectors_per_class is for 2 classes": {"vectors_per_class": [3, 3]},
        "support_vectors has 5 numbers": {"support_vectors": [1.0] * 5},
        "coefficients has 2 numbers, but needs 12": {"coefficients": [1.0] * 2},
        "rho has 1 numbers, but needs 3": {"rho": [0.0]},
        "prob_a has 1 numbers, but prob_b has 0": {"prob_a": [0.0]},
        "prob_a has 1 numbers, but needs 3": {"prob_a": [0.0], "prob_b": [0.0]},
        "must have gamma, coef0 and degree": {"kernel_params": [1.0]},
        "'kernel_type' must be": {"kernel_type": "CUBIC"},
    }
    cases = [
        linear("LinearClassifier", random, x, 3, outputs=2, expected=message, **(labels(3) | change))
        for message, change in classifier_faults.items()
    ]
    cases += [svc(random, x, [1, 2, 3], expected=message, **change) for message, change in svm_faults.items()]
    cases.append(linear("LinearRegressor", random, x, 1, targets=0, expected="targets is 0"))
    check_cases(tmp_path, cases)


def test_string_labels_come_through_a_plan(tmp_path):
    random = np.random.default_rng(5)
    case = svc(random, normal(random, 6, 4), [2, 3, 2], probabilities=True, as_strings=True)
    onnx.save(case.model, tmp_path / "svm.onnx")
    cuelight.compile(tmp_path / "svm.onnx", tmp_path / "svm.plan")
    names, scores = cuelight.InferenceSession(tmp_path / "svm.plan").run(None, case.inputs)
    expected = by_ort(case.model, case.inputs)
    assert names.tolist() == expected[0].tolist()
    np.testing.assert_allclose(scores, expected[1], rtol=1e-4)
