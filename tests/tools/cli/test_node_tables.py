"""What nodes hold in their attributes, and what a load builds from that, under a model's limits."""

import time

import numpy as np
import onnx
import pytest

import cuelight
from contrib_cases import contrib_node
from ml_cases import ml_node
from programs import failure, report
from reference_cases import one_node
from text_cases import strings

COUNT = 200_000


def tokenizer(separators):
    """Each separator compiles to megabytes."""
    patterns = [rf"\pL{{200}}{place}" for place in range(separators)]
    return contrib_node("Tokenizer", strings(["a"]), mark=0, mincharnum=1, pad_value="", separators=patterns)


def label_encoder():
    keys = np.arange(COUNT)
    return ml_node("LabelEncoder", keys[:1], version=2, keys_int64s=keys, values_int64s=keys)


def ngram_pool():
    keys = list(range(COUNT))
    lengths = {"min_gram_length": 1, "max_gram_length": 1, "max_skip_count": 0}
    pool = {"ngram_counts": [0], "ngram_indexes": keys, "pool_int64s": keys}
    return one_node("TfIdfVectorizer", np.array([1]), mode="TF", **lengths, **pool)


def stop_words():
    return one_node("StringNormalizer", strings(["a"]), stopwords=[str(word) for word in range(COUNT)])


def saved(case, folder):
    onnx.save(case.model, folder / "model.onnx")
    (folder / "x.pb").write_bytes(onnx.numpy_helper.from_array(case.inputs["x0"]).SerializeToString())
    return "run", folder / "model.onnx", "-i", folder / "x.pb"


@pytest.mark.parametrize("make", [lambda: tokenizer(4), label_encoder, ngram_pool, stop_words])
def test_tables_count_against_the_cap(make, tmp_path):
    command = saved(make(), tmp_path)
    assert "the memory cap of 8" in failure(*command, "--memory-cap=8M")
    report(*command, "--memory-cap=64M")


def test_the_timeout_ends_the_making_of_tables(tmp_path):
    command = saved(tokenizer(400), tmp_path)
    began = time.monotonic()
    assert "the load passed its deadline" in failure(*command, "--timeout=0.3")
    assert time.monotonic() - began < 10


def test_large_coefficients_evict_no_schedule(capfd):
    x = np.ones((2, COUNT), np.float32)
    model = ml_node("LinearRegressor", x, coefficients=x, targets=2).model
    model.graph.input[0].type.tensor_type.shape.dim[0].dim_param = "rows"
    options = cuelight.SessionOptions()
    options.log_severity_level = 1
    session = cuelight.InferenceSession(model.SerializeToString(), options, memory_cap=32 << 20)
    for rows in (1, 2, 1, 2):
        session.run(None, {"x0": x[:rows]})
    assert capfd.readouterr().err.count("new schedule") == 2
