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
from python_models import PACKAGE_FOLDER, model_bytes, plain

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


def as_applications_do(ort, model):
    options = ort.SessionOptions()
    options.intra_op_num_threads = options.inter_op_num_threads = -1
    session = ort.InferenceSession(model, options, download=True, root="~/models")
    keys = {options, ort.RunOptions(), *session.get_inputs(), *session.get_outputs(), session.get_modelmeta()}
    private = session._model_path, session._model_bytes, session._providers, session._provider_options
    return len(keys), private, ort.InferenceSession(model.read_bytes())._model_path, session.run(None, FEED)


def with_keys_named_as_fields(ort, model):
    made = onnx.load(model)
    made.graph.doc_string, made.producer_version = "A graph.", "2"
    keys = "domain", "doc_string", "model_version", "producer_name", "producer_version", "ir_version"
    onnx.helper.set_model_props(made, {key: f"my {key}" for key in keys})
    made.ClearField("domain")
    onnx.save(made, path := model.with_name("keys.onnx"))
    return described(ort, path), ort.InferenceSession(path).get_modelmeta().graph_description


def with_fixed_sizes(ort, model):
    made = onnx.load(model)
    made.graph.input[0].type.tensor_type.shape.dim[1].denotation = "DATA_CHANNEL"
    options = ort.SessionOptions()
    options.add_free_dimension_override_by_name("n", 2)
    options.add_free_dimension_override_by_name("absent", 9)
    options.add_free_dimension_override_by_denotation("data_channel", 1)
    session = ort.InferenceSession(made.SerializeToString(), options)
    with pytest.raises(Exception, match=r"\bx\b"):
        session.run(None, FEED | {"x": FEED["x"][:1]})
    return [port.shape for port in session.get_inputs() + session.get_outputs()], session.run(None, FEED)


def with_other_weights(ort, _model):
    graph = "(float[3] x) => (float[3] y) { y = Add(x, w) }"
    options, value = ort.SessionOptions(), ort.OrtValue.ortvalue_from_numpy(floats(10, 20, 30))
    options.add_initializer("w", value)
    options.add_initializer("absent", value)
    session = ort.InferenceSession(model_bytes(graph, {"w": floats(1, 2, 3)}), options)
    return session.run(None, {"x": floats(1, 1, 1)})


def with_other_constants(ort, _model):
    graph = """(float[2] x, bool c) => (float[2] y) { k = Constant<value = float[2] {1, 1}>()
        y = If(c) <then_branch = a () => (float[2] t) <float[2] w = {2, 2}> { s = Add(x, k)  t = Mul(s, w) },
                   else_branch = b () => (float[2] e) { e = Neg(x) }> }"""
    options, value = ort.SessionOptions(), ort.OrtValue.ortvalue_from_numpy(floats(5, 7))
    options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.add_initializer("k", value)
    options.add_initializer("w", value)
    return ort.InferenceSession(model_bytes(graph), options).run(
        None, {"x": floats(1, 1), "c": np.array(True)}
    )


def with_weights_in_memory(ort, _model):
    made = parse_model("(float[3] x) => (float[3] y) { y = Add(x, w) }", {"w": floats(1, 2, 3)})
    onnx.external_data_helper.set_external_data(made.graph.initializer[0], "absent.bin", 0, 12)
    made.graph.initializer[0].ClearField("raw_data")
    by_value, by_file = ort.SessionOptions(), ort.SessionOptions()
    value, file = ort.OrtValue.ortvalue_from_numpy(floats(4, 5, 6)), floats(7, 8, 9).tobytes()
    by_value.add_external_initializers(["w"], [value])
    by_file.add_external_initializers_from_files_in_memory(["absent.bin"], [file], [12])
    sessions = [ort.InferenceSession(made.SerializeToString(), options) for options in (by_value, by_file)]
    return [session.run(None, {"x": floats(1, 1, 1)}) for session in sessions]


@pytest.mark.parametrize(
    "use",
    [
        described,
        subsets,
        overridden_and_listed,
        with_options,
        terminated_and_resumed,
        called_back,
        profiled,
        as_applications_do,
        with_keys_named_as_fields,
        with_fixed_sizes,
        with_other_weights,
        with_other_constants,
        with_weights_in_memory,
    ],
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
    assert [*map(str, ours.get_outputs())] == [*map(str, theirs.get_outputs())]
    feed = {port.name: np.ones((2, 9), np.int64) for port in ours.get_inputs()}
    feed["input_ids"] = np.arange(1000, 1018).reshape(2, 9)
    np.testing.assert_allclose(ours.run(None, feed)[0], theirs.run(None, feed)[0], atol=1e-4)


@pytest.mark.parametrize(
    "graph",
    [
        "(float[n,3] x) => (float[?,?] y) { y = Neg(x) }",
        "(float[n,3] x) => (float[a,b] y) { y = Concat<axis = 1>(x, x) }",
        "(float[n,3] x) => (float[?,?] y) { y = Concat<axis = 0>(x, x) }",
        "(float[?,3] x) => (float[] y) { y = Neg(x) }",
        "(float[n,m,3] x) => (float[] y) { y = Transpose(x) }",
        "(float[n,3] x, float[m,3] w) => (float[] y) { t = Transpose(w)  y = MatMul(x, t) }",
        "(float[n,3] x, int64[2] s) => (float[a,b] y) { y = Reshape(x, s) }",
        "(float[n,1,w] x) => (float[?,?,?] y) { y = MaxPool<kernel_shape = [9], strides = [9]>(x) }",
        "(float[n] x) => (float[?] y) <int64[1] a = {0}, int64[1] b = {64}> { y = Slice(x, a, b) }",
        "(float[n] x) => (float[?] y) <int64[1] a = {5000}, int64[1] b = {9999}> { y = Slice(x, a, b) }",
        "(float[a] x, float[?] z) => (float[?] y) { y = Add(x, z) }",
        """(float[1,1,n] x) => (float[1,1,?] y)
            <int64[1] a = {-50}, int64[1] b = {9999999}, int64[1] c = {2}> {
            p = MaxPool<kernel_shape = [5]>(x)  y = Slice(p, a, b, c) }""",
        """(float[1,1,n] x) => (float[1,1,k] y) <int64[1] ten = {10}> {
            p = MaxPool<kernel_shape = [5]>(x)  s = Shape<start = 2>(p)  k = Min(s, ten)
            y, i = TopK(p, k) }""",
        "(float[1,n] x) => (float y) { y = ReduceSum<keepdims = 0>(x) }",
    ],
)
def test_the_outputs_shapes_are_inferred(graph):
    ours, theirs = (ort.InferenceSession(model_bytes(graph)).get_outputs() for ort in (cuelight, onnxruntime))
    assert ours[0].shape == theirs[0].shape


def test_a_weight_of_another_shape_or_for_a_plan_is_refused(model):
    options = cuelight.SessionOptions()
    options.add_initializer("w", cuelight.OrtValue.ortvalue_from_numpy(floats(1, 2)))
    with pytest.raises(cuelight.InvalidError, match=r"'w' is float32\[2\], but the model's is float32\[3\]"):
        cuelight.InferenceSession(model, options)
    cuelight.compile(model, plan := model.with_suffix(".plan"))
    with pytest.raises(cuelight.InvalidError, match="a plan's initializers cannot be replaced"):
        cuelight.InferenceSession(plan, options)


def test_a_seed_repeats_the_sequence_of_runs(monkeypatch):
    monkeypatch.setattr(cuelight._defaults.defaults, "seed", None)

    def drawn(seed):
        if seed is not None:
            cuelight.set_seed(seed)
        session = cuelight.InferenceSession(
            model_bytes("() => (float[2] y) { y = RandomNormal<shape = [2]>() }")
        )
        assert session.get_modelmeta().custom_metadata_map == {}
        return [tuple(session.run(None, {})[0]) for _ in range(3)]

    assert len({*drawn(None), *drawn(None), *drawn(1), *drawn(2), *drawn(-1)}) == 15
    assert drawn(1) == drawn(1)


def test_a_keyword_that_is_nearly_an_option_gets_a_warning(model):
    with pytest.warns(UserWarning, match="'thread' is ignored; did you mean 'threads'") as seen:
        cuelight.InferenceSession(model, thread=1)
    assert seen[0].filename == __file__


def loading(graph, opset=17):
    return lambda ort, _: ort.InferenceSession(model_bytes(graph, opset=opset))


def running(graph, **feed):
    return lambda ort, _: ort.InferenceSession(model_bytes(graph)).run(None, feed)


def terminated(ort, model):
    options = ort.RunOptions()
    options.terminate = True
    ort.InferenceSession(model).run(None, FEED, options)


@pytest.mark.parametrize(
    ("fail", "is_exact"),
    [
        (lambda ort, model: ort.InferenceSession(model.with_suffix(".gone")), True),
        (lambda ort, model: ort.InferenceSession(model.parent), True),
        (lambda ort, model: ort.InferenceSession(b"junk junk"), True),
        (lambda ort, model: ort.InferenceSession(model.read_bytes()[:60]), True),
        (lambda ort, model: ort.InferenceSession(model).run(["q"], FEED), True),
        (lambda ort, model: ort.InferenceSession(model).run(None, FEED | {"q": floats(1)}), True),
        (lambda ort, model: ort.InferenceSession(model).run(None, FEED | {"x": floats(1)}), True),
        (lambda ort, model: ort.InferenceSession(model).run(None, FEED | {"k": floats(1)}), True),
        (lambda ort, model: ort.InferenceSession(model).run(None, {}), False),
        (terminated, False),
        (loading("(float[1] x) => (float[1] y) { y = Foo(x) }"), False),
        (loading("(int64[1] x) => (int64[1] y) { y = Sin(x) }"), False),
        (loading("(float[1] x) => (float[1] y) { y = Neg(q) }"), False),
        (loading("(float[1] x) => (float[1] y) { y = Neg<a = 1>(x) }"), False),
        (loading("(float[1] x) => (float[1] y) { a = Neg(y)  y = Neg(a) }"), False),
        (loading("(float[1] x) => (float[1] y) { y = Neg(x) }", 99), False),
        (loading("(float[2] x, float[3] w) => (float[3] y) { y = Add(x, w) }"), False),
        (
            running(
                "(float[n] x, float[m] w) => (float[k] y) { y = Add(x, w) }",
                x=floats(1, 2),
                w=floats(1, 2, 3),
            ),
            False,
        ),
        (running("(float[n] x, int64[1] i) => (float[1] y) { y = Gather(x, i) }", x=floats(1), i=[9]), False),
    ],
)
def test_an_error_is_of_the_class_that_onnx_runtime_raises(model, fail, is_exact):
    with pytest.raises(Exception, match=r"\w") as theirs:
        fail(onnxruntime, model)
    with pytest.raises(cuelight.Error) as ours:
        fail(cuelight, model)
    wanted = cuelight._errors.ONNX_RUNTIME_ERRORS.get(theirs.type.__name__, theirs.type)
    assert ours.type is wanted if is_exact else issubclass(ours.type, wanted)


def test_all_of_onnx_runtimes_errors_have_a_class():
    theirs = vars(onnxruntime.capi.onnxruntime_pybind11_state).items()
    names = {name for name, value in theirs if isinstance(value, type) and issubclass(value, Exception)}
    assert names == set(cuelight._errors.ONNX_RUNTIME_ERRORS)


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
        (lambda _: cuelight.measure("m", thread=1), TypeError, "no option 'thread'"),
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
