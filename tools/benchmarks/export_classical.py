"""Trains one classical model, and converts it with skl2onnx or onnxmltools.

The arguments are its name and a folder, which gets model.onnx, and inputs.npz with rows that it was not
trained on. The data is scikit-learn's own, or seeded.
"""

import functools
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import lightgbm
import numpy as np
import onnx
import onnxmltools
import skl2onnx
import xgboost
from onnxmltools.convert.common.data_types import FloatTensorType as BoosterInput
from skl2onnx.common.data_types import FloatTensorType, Int64TensorType, StringTensorType
from sklearn import datasets
from sklearn.compose import ColumnTransformer
from sklearn.decomposition import PCA
from sklearn.ensemble import GradientBoostingRegressor, RandomForestClassifier
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import train_test_split
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, OrdinalEncoder, StandardScaler
from sklearn.svm import SVC

Converted = tuple[onnx.ModelProto, dict[str, Any]]

TOPICS = {
    "cooking": "bake the bread, boil water; add salt and butter to a crème brûlée recipe in the oven",
    "sailing": "the wind fills a sail, and the crew drops anchor in harbour water before the tide",
    "software": "compile the code and add a test; the kernel's 64 threads crash in a recipe for bugs",
}


def split(features: Any, targets: Any) -> Any:
    return train_test_split(features, targets, random_state=0)[:3]


def bundled(name: str, *, named: bool = False, with_gaps: bool = False) -> Any:
    """The features to train on, those to test on, and the targets of the first."""
    data = getattr(datasets, f"load_{name}")()
    features = data.data.astype(np.float32)
    if with_gaps:
        features[np.random.default_rng(0).random(features.shape) < 0.05] = np.nan
    return split(features, data.target_names[data.target] if named else data.target)


def with_skl2onnx(estimator: Any, data: Any, **options: Any) -> Converted:
    train, test, targets = data
    estimator.fit(train, targets)
    return skl2onnx.to_onnx(estimator, train[:1], **options), {"X": test}


def with_onnxmltools(estimator: Any, data: Any) -> Converted:
    train, test, targets = data
    estimator.fit(train, targets)
    is_xgboost = isinstance(estimator, xgboost.XGBModel)
    convert = onnxmltools.convert_xgboost if is_xgboost else onnxmltools.convert_lightgbm
    return convert(estimator, initial_types=[("X", BoosterInput([None, train.shape[1]]))]), {"X": test}


def on_text() -> Converted:
    random = np.random.default_rng(0)
    topics = random.choice(list(TOPICS), 400)
    all_words = " ".join(TOPICS.values()).split()
    texts = [
        " ".join(random.choice(TOPICS[topic].split() * 4 + all_words, random.integers(1, 20))).capitalize()
        for topic in topics
    ]
    train, test, targets = split(np.array(texts), topics)
    pipeline = make_pipeline(TfidfVectorizer(ngram_range=(1, 2)), LogisticRegression()).fit(train, targets)
    # Without a locale, ONNX Runtime asks for en_US.UTF-8, which few containers have.
    model = skl2onnx.convert_sklearn(
        pipeline,
        initial_types=[("text", StringTensorType([None, 1]))],
        options={TfidfVectorizer: {"locale": "C.UTF-8"}},
    )
    return model, {"text": np.append(test, ["", "Nothing known"]).reshape(-1, 1)}


def on_mixed_columns() -> Converted:
    random, rows = np.random.default_rng(0), 600
    table = np.empty((rows, 5), object)
    table[:, 0] = random.choice(["Oslo", "São Paulo", "東京", "Lagos"], rows)
    table[:, 1] = random.choice(["free", "basic", "premium"], rows)
    table[:, 2] = random.integers(1, 6, rows)
    numbers = random.normal([40, 3000], [12, 900], (rows, 2)).astype(np.float32)
    stays = (numbers[:, 0] > 38) ^ (table[:, 1] == "free") | (table[:, 0] == "Oslo")
    numbers[random.random(numbers.shape) < 0.1] = np.nan
    table[:, 3:] = numbers
    train, test, targets = split(table, np.where(stays, "stays", "leaves"))
    test[0, 0] = "Atlantis"
    columns = ColumnTransformer(
        [
            ("city", OneHotEncoder(handle_unknown="ignore"), [0]),
            ("plan", OrdinalEncoder(), [1]),
            ("seats", OneHotEncoder(), [2]),
            ("numbers", make_pipeline(SimpleImputer(), StandardScaler()), [3, 4]),
        ]
    )
    pipeline = make_pipeline(columns, RandomForestClassifier(40, random_state=0)).fit(train, targets)
    inputs = {
        "city": test[:, :1].astype(str),
        "plan": test[:, 1:2].astype(str),
        "seats": test[:, 2:3].astype(np.int64),
        "numbers": test[:, 3:].astype(np.float32),
    }
    kinds = {"U": StringTensorType, "i": Int64TensorType, "f": FloatTensorType}
    types = [(name, kinds[values.dtype.kind]([None, values.shape[1]])) for name, values in inputs.items()]
    return skl2onnx.convert_sklearn(pipeline, initial_types=types), inputs


def five_hundred_trees() -> Converted:
    features, targets = datasets.make_classification(40_000, 30, n_informative=20, random_state=0)
    trees = xgboost.XGBClassifier(n_estimators=500, max_depth=6, learning_rate=0.05, n_jobs=1)
    return with_onnxmltools(trees, split(features.astype(np.float32), targets))


def convert(name: str) -> Converted:
    gapped = functools.partial(bundled, with_gaps=True)
    makers: dict[str, Callable[[], Converted]] = {
        "sklearn.text": on_text,
        "sklearn.columns": on_mixed_columns,
        "sklearn.svm": lambda: with_skl2onnx(
            make_pipeline(StandardScaler(), SVC(probability=True, random_state=0)),
            bundled("wine", named=True),
        ),
        "sklearn.neighbours": lambda: with_skl2onnx(
            make_pipeline(PCA(20, random_state=0), KNeighborsClassifier()),
            bundled("digits"),
            options={KNeighborsClassifier: {"optim": "cdist"}},
        ),
        "sklearn.regressor": lambda: with_skl2onnx(
            GradientBoostingRegressor(random_state=0), bundled("diabetes")
        ),
        "xgboost.classifier": lambda: with_onnxmltools(xgboost.XGBClassifier(n_jobs=1), gapped("digits")),
        "xgboost.regressor": lambda: with_onnxmltools(xgboost.XGBRegressor(n_jobs=1), gapped("diabetes")),
        "xgboost.500-trees": five_hundred_trees,
        "lightgbm.classifier": lambda: with_onnxmltools(
            lightgbm.LGBMClassifier(n_jobs=1, verbose=-1), gapped("breast_cancer", named=True)
        ),
        "lightgbm.regressor": lambda: with_onnxmltools(
            lightgbm.LGBMRegressor(n_jobs=1, verbose=-1), gapped("diabetes")
        ),
    }
    return makers[name]()


def main(name: str, folder: Path) -> None:
    model, inputs = convert(name)
    onnx.save(model, folder / "model.onnx")
    np.savez(folder / "inputs.npz", **inputs)


if __name__ == "__main__":
    main(sys.argv[1], Path(sys.argv[2]))
