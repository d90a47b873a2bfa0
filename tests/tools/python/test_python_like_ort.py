"""The same scripts, with ONNX Runtime and with cuelight."""

import ast
import os
import queue
import re
import subprocess
import sys
import warnings
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest

import cuelight
from benchmarks.environments import ROOT
from builders import floats, parse_model
from python_models import PACKAGE_FOLDER, model_bytes

GRAPH = """(float[n,?,3] x, float[3] w, int64 k) => (float[n,?,3] y, double[n,?,3] z, int64 twice) {
    y = Add(x, w)  z = Cast<to = 11>(x)  twice = Add(k, k) }"""
FEED = {"x": np.arange(6, dtype=np.float32).reshape(2, 1, 3), "k": np.array(21)}


@pytest.fixture
def model(tmp_path):
    made = parse_model(GRAPH, {"w": floats(1, 2, 3)})
    made.producer_name, made.domain, made.doc_string, made.model_version = "maker", "org.x", "Adds.", 7
    onnx.helper.set_model_props(made, {"classes": "a,b"})
    onnx.save(made, tmp_path / "model.onnx")
    return tmp_path / "model.onnx"


def described(ort, model):
    session = ort.InferenceSession(str(model))
    lists = session.get_inputs(), session.get_outputs(), session.get_overridable_initializers()
    meta = session.get_modelmeta()
    return (
        [[(port.name, port.type, port.shape, str(port)) for port in ports] for ports in lists],
        (meta.producer_name, meta.graph_name, meta.domain, meta.description, meta.version),
        meta.custom_metadata_map,
        session.get_providers(),
        session.get_provider_options(),
        ort.get_device(),
        "CPUExecutionProvider" in ort.get_available_providers(),
    )


def subsets(ort, model):
    session = ort.InferenceSession(model)
    return [session.run(names, FEED) for names in (None, [], ["twice", "y"], ("z",), ["y", "y"])]


def overridden_and_listed(ort, model):
    session = ort.InferenceSession(model.read_bytes())
    return session.run(output_names=None, input_feed=FEED | {"x": [[[1, 2.5, 0.1]]], "w": floats(7, 8, 9)})


def with_options(ort, model):
    options = ort.SessionOptions()
    options.intra_op_num_threads = 1
    options.inter_op_num_threads = 1
    options.log_severity_level = 3
    options.enable_mem_pattern = False
    options.execution_mode = ort.ExecutionMode.ORT_SEQUENTIAL
    options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    session = ort.InferenceSession(model, sess_options=options, providers=[("CPUExecutionProvider", {})])
    return session.run(None, FEED, ort.RunOptions()), session.get_session_options().intra_op_num_threads


def terminated_and_resumed(ort, model):
    session, options = ort.InferenceSession(model), ort.RunOptions()
    options.terminate = True
    with pytest.raises(Exception, match=r"terminate|cancelled"):
        session.run(None, FEED, options)
    options.terminate = False
    return session.run(None, FEED, options)


def called_back(ort, model):
    options, answers = ort.SessionOptions(), queue.SimpleQueue()
    options.intra_op_num_threads = 2
    session = ort.InferenceSession(model, options)
    session.run_async(["twice", "y"], FEED, lambda *answer: answers.put(answer), "mine")
    return answers.get(timeout=120)


def profiled(ort, model):
    options = ort.SessionOptions()
    options.enable_profiling, options.profile_file_prefix = True, str(model.parent / ort.__name__)
    session = ort.InferenceSession(model, options)
    session.run(None, FEED)
    path = Path(session.end_profiling())
    return path.name.startswith(ort.__name__), path.suffix, '"dur"' in path.read_text()


def plain(value):
    if isinstance(value, np.ndarray):
        return value.dtype, value.shape, value.tolist()
    return (type(value), [*map(plain, value)]) if isinstance(value, list | tuple) else value


@pytest.mark.parametrize(
    "use",
    [described, subsets, overridden_and_listed, with_options, terminated_and_resumed, called_back, profiled],
)
def test_a_script_gives_what_it_gives_with_onnx_runtime(use, model):
    assert plain(use(cuelight, model)) == plain(use(onnxruntime, model))


@pytest.mark.parametrize("name", ["GraphOptimizationLevel", "ExecutionMode", "ExecutionOrder"])
def test_enums_have_the_same_members(name):
    ours, theirs = (getattr(ort, name).__members__ for ort in (cuelight, onnxruntime))
    assert ours == {key: int(value) for key, value in theirs.items()}


@pytest.mark.parametrize("name", ["SessionOptions", "RunOptions"])
def test_options_have_every_attribute_and_refuse_a_misspelt_one(name):
    ours, theirs = getattr(cuelight, name)(), getattr(onnxruntime, name)()
    attributes = {key for key in dir(theirs) if key[0] != "_" and not callable(getattr(theirs, key))}
    assert attributes <= set(dir(ours))
    with pytest.raises(AttributeError):
        ours.intra_op_threads = 1


def test_a_real_model_agrees(minilm):
    ours, theirs = (ort.InferenceSession(minilm) for ort in (cuelight, onnxruntime))
    assert [*map(str, ours.get_inputs())] == [*map(str, theirs.get_inputs())]
    feed = {port.name: np.ones((2, 9), np.int64) for port in ours.get_inputs()}
    feed["input_ids"] = np.arange(1000, 1018).reshape(2, 9)
    np.testing.assert_allclose(ours.run(None, feed)[0], theirs.run(None, feed)[0], atol=1e-4)


def test_other_providers(model):
    with pytest.warns(UserWarning, match="so CPUExecutionProvider is used"):
        cuelight.InferenceSession(model, providers=["TensorrtExecutionProvider"])
    with pytest.warns(UserWarning, match=r"no CUDAExecutionProvider \(cuda:99: ") as seen:
        cuelight.InferenceSession(
            model, providers=[("CUDAExecutionProvider", {"device_id": 99}), "CPUExecutionProvider"]
        )
    assert seen[0].filename == __file__
    with warnings.catch_warnings(action="error"):
        cuelight.InferenceSession(model, providers=["CPUExecutionProvider"])


def test_names_that_are_not_utf8(tmp_path):
    path = tmp_path / os.fsdecode(b"caf\xe9.onnx")
    path.write_bytes(model_bytes("(float[1] QQ) => (float[1] y) { y = Neg(QQ) }").replace(b"QQ", b"\xff\xfe"))
    session = cuelight.InferenceSession(path)
    name = session.get_inputs()[0].name
    assert os.fsencode(name) == b"\xff\xfe"
    assert session.run(None, {name: floats(2)})[0] == -2
    with pytest.raises(cuelight.InvalidError, match=r"caf\\xe9.gone"):
        cuelight.InferenceSession(path.with_suffix(".gone"))


@pytest.mark.parametrize(
    ("call", "kind", "message"),
    [
        (lambda s: s.run(None, {}), ValueError, "input 'x' is missing"),
        (lambda s: s.run(["twise"], FEED), cuelight.InvalidError, "no output 'twise'.*'twice'"),
        (lambda s: s.run(None, FEED | {"q": floats(1)}), cuelight.InvalidError, "no input 'q'"),
        (lambda s: s.run(None, {"": floats(1)}), cuelight.InvalidError, "not empty"),
        (lambda s: s.run([0], FEED), cuelight.InvalidError, "must be a string"),
        (lambda s: s.run("y", FEED), TypeError, "list of names"),
        (lambda s: s.run(None, [FEED["x"]]), TypeError, "must map names"),
        (lambda s: s.run(None, None), TypeError, "must map names"),
        (lambda s: s.run(None, FEED, cuelight.RunOptions(timeout=np.nan)), ValueError, "more than zero"),
        (lambda _: cuelight.InferenceSession(b"junk"), cuelight.InvalidError, "not an ONNX model"),
        (lambda _: cuelight.InferenceSession("a\0b"), cuelight.InvalidError, "zero byte"),
        (lambda _: cuelight.InferenceSession("m", thread=1), TypeError, "no option 'thread'"),
        (lambda _: cuelight.InferenceSession("m", threads="1"), cuelight.InvalidError, "'threads' cannot be"),
        (lambda _: cuelight.InferenceSession("m", threads=-1), cuelight.InvalidError, "-1 threads"),
        (
            lambda _: cuelight.InferenceSession(
                model_bytes("(complex64[1] x) => (complex64[1] y) { y = Identity(x) }")
            ),
            cuelight.UnsupportedError,
            "complex64",
        ),
    ],
)
def test_errors(model, call, kind, message):
    with pytest.raises(kind, match=message):
        call(cuelight.InferenceSession(model))


# What stubtest says of every class and function that nanobind makes.
NANOBINDS_WAYS = re.compile(
    r"cuelight\._core\.\S+ .*(disjoint base|metaclass differs|is not a function|is a staticmethod but)"
    r"|cuelight\._core\.\w+\.__init__ is inconsistent, stub does not have \*"
)


def test_the_stubs_have_the_modules_names(tmp_path):
    # stubtest first runs mypy on the package.
    paths = {"PYTHONPATH": str(PACKAGE_FOLDER), "MYPYPATH": str(ROOT / "tools/python")}
    (tmp_path / "mypy.ini").write_text("[mypy]\nstrict = True\n")
    command = [sys.executable, "-m", "mypy.stubtest", "--concise", "--mypy-config-file=mypy.ini"]
    command.append("cuelight._core")  # The other modules have no stubs.
    done = subprocess.run(command, env=os.environ | paths, cwd=tmp_path, capture_output=True, text=True)
    assert "cuelight._core.Model" in done.stdout, done.stdout + done.stderr
    assert [line for line in done.stdout.splitlines() if not NANOBINDS_WAYS.match(line)] == []


def test_the_stubs_have_the_modules_parameters():
    # stubtest cannot see these, but nanobind writes them as a function's docstring.
    def parameters(function):
        return len(function.args.posonlyargs + function.args.args), [
            argument.arg for argument in function.args.args if argument.arg != "self"
        ]

    def compare(stub, made):
        for item in stub.body:
            if isinstance(item, ast.ClassDef):
                yield from compare(item, getattr(made, item.name))
            elif isinstance(item, ast.FunctionDef):
                signature = ast.parse(f"def {getattr(made, item.name).__doc__}: ...").body[0]
                yield item.name, parameters(item) == parameters(signature)

    compared = list(compare(ast.parse((PACKAGE_FOLDER / "cuelight/_core.pyi").read_text()), cuelight._core))
    assert compared
    assert [name for name, is_same in compared if not is_same] == []
