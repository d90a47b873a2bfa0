"""patch_onnxruntime() and `python -m cuelight`, in real interpreters with and without ONNX Runtime."""

import json
import os
import subprocess
import sys
import textwrap
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest

import cuelight
from builders import save_model
from programs import HANG_SECONDS
from python_models import PACKAGE_FOLDER

PATCH = "import cuelight; cuelight.patch_onnxruntime()\n"
# It knows nothing of cuelight. Its second run makes a NaN.
APPLICATION = """
import numpy as np
import onnxruntime as ort

def work(value):
    session = ort.InferenceSession("root.onnx")
    session.run(None, {"x": np.float32([4])})
    return type(session).__module__.split(".")[0], session.run(None, {"x": np.float32([value])})[0].item()
"""


@pytest.fixture
def python(tmp_path):
    save_model(tmp_path / "root.onnx", "(float[n] x) => (float[n] y) { [root] y = Sqrt(x) }")
    (tmp_path / "application.py").write_text(APPLICATION)
    # Without site-packages, but for NumPy.
    (tmp_path / "bare").mkdir()
    for folder in Path(np.__file__).parents[1].glob("numpy*"):
        (tmp_path / "bare" / folder.name).symlink_to(folder)

    def call(code, *arguments, through=(), has_ort=True, status=0, **variables):
        (tmp_path / "main.py").write_text(textwrap.dedent(code))
        path = os.pathsep.join(map(str, [PACKAGE_FOLDER, *([] if has_ort else [tmp_path / "bare"])]))
        done = subprocess.run(
            [sys.executable, *([] if has_ort else ["-S"]), *through, *(arguments or ["main.py"])],
            cwd=tmp_path,
            env=os.environ | {"PYTHONPATH": path} | variables,
            capture_output=True,
            text=True,
            timeout=HANG_SECONDS,
        )
        assert done.returncode == status, done.stderr
        return done

    return call


UNEDITED = ("-m", "cuelight")
WORK = "import application; print(*application.work(9))\n"
with_and_without_ort = pytest.mark.parametrize("has_ort", [True, False], ids=["with ORT", "without ORT"])


def test_nothing_is_patched_unless_asked(python):
    assert python("import cuelight\n" + WORK).stdout == "onnxruntime 3.0\n"
    assert (
        "No module named 'onnxruntime'" in python("import cuelight\n" + WORK, has_ort=False, status=1).stderr
    )


@with_and_without_ort
def test_a_dependency_gets_cuelight(python, has_ort):
    assert python(PATCH * 2 + WORK, has_ort=has_ort).stdout == "cuelight 3.0\n"
    assert python(WORK, through=UNEDITED, has_ort=has_ort).stdout == "cuelight 3.0\n"


@with_and_without_ort
def test_the_ways_to_find_it_and_its_version(python, has_ort):
    code = """
        import importlib.metadata, importlib.util, os
        assert importlib.util.find_spec("onnxruntime")
        import onnxruntime as ort
        import onnxruntime.capi.onnxruntime_pybind11_state as state
        from onnxruntime.capi import _pybind_state as C
        from onnxruntime.capi.onnxruntime_inference_collection import InferenceSession, OrtValue
        from onnxruntime.capi.onnxruntime_pybind11_state import EPFail, InvalidArgument, NoSuchFile
        assert InferenceSession is ort.InferenceSession and ort.capi._pybind_state.Fail is state.Fail
        assert C.get_available_providers() == ort.get_available_providers() and os.path.exists(ort.__file__)
        ort.preload_dlls(), ort.disable_telemetry_events(), ort.set_default_logger_verbosity(0)
        assert "cuelight" in ort.get_build_info()
        try:
            InferenceSession("absent.onnx")
        except NoSuchFile:
            print(ort.__version__, ort.get_version_string(), importlib.metadata.version("onnxruntime"))
        print("onnxruntime_pybind11_state" in open("/proc/self/maps").read())
    """
    printed = python(code, through=UNEDITED, has_ort=has_ort).stdout
    assert printed.split() == [onnxruntime.__version__] * 3 + ["False"]


def test_patching_after_the_import(python, tmp_path):
    (tmp_path / "early.py").write_text(
        "from onnxruntime import InferenceSession as Session, SessionOptions\n"
        "from onnxruntime.capi.onnxruntime_pybind11_state import NoSuchFile\n"
    )
    code = """
        import application, early, numpy as np, onnxruntime
        Real, options = onnxruntime.InferenceSession, onnxruntime.SessionOptions()
        old = Real("root.onnx")
        import cuelight; cuelight.patch_onnxruntime()
        print(*application.work(9), old.run(None, {"x": np.float32([4])})[0].item(), Real.__module__[:11])
        try:
            early.Session("absent.onnx", early.SessionOptions())
        except early.NoSuchFile as error:
            print(isinstance(error, cuelight.InvalidError))
        from onnxruntime.capi._pybind_state import quantize_matmul_4bits
        Real("root.onnx")
        onnxruntime.InferenceSession("root.onnx", options)
    """
    done = python(code, status=1)
    assert done.stdout == "cuelight 3.0 2.0 onnxruntime\nTrue\n"
    assert done.stderr.count("this session runs on ONNX Runtime, as its class was taken before") == 1
    assert "cannot read; make it with cuelight.SessionOptions, or after" in done.stderr


@with_and_without_ort
@pytest.mark.parametrize("method", ["fork", "spawn", "forkserver"])
def test_the_children_of_multiprocessing_are_patched(python, method, has_ort):
    code = f"""
        if __name__ == "__main__":
            import cuelight; cuelight.patch_onnxruntime()
            import application, multiprocessing
            with multiprocessing.get_context("{method}").Pool(1) as pool:
                print(*pool.apply(application.work, [9]))
    """
    assert python(code, has_ort=has_ort).stdout == "cuelight 3.0\n"


def test_the_patch_outlasts_a_new_import(python):
    forget = (
        "import sys\nfor name in [*sys.modules]:\n if name.startswith('onnxruntime'): del sys.modules[name]\n"
    )
    assert python(PATCH + forget + WORK).stdout == "cuelight 3.0\n"


def test_other_pythons_are_patched_only_by_the_command(python):
    code = f"import subprocess, sys; subprocess.run([sys.executable, '-c', {WORK!r}], check=True)"
    assert python(code, through=UNEDITED).stdout == "cuelight 3.0\n"
    assert python(PATCH + code).stdout == "onnxruntime 3.0\n"
    without = f"import os; os.environ['PYTHONPATH'] = os.environ['PYTHONPATH'].rpartition(':')[0]\n{code}"
    assert python(without, through=UNEDITED).stdout == "onnxruntime 3.0\n"


@pytest.mark.parametrize(
    "way", [["main.py"], ["./main.py"], ["-m", "main"], ["-c", "exec(open('main.py').read())"]]
)
def test_a_program_starts_and_ends_as_under_python(python, way):
    code = """
        import atexit, pickle, sys
        class Mine: pass
        atexit.register(lambda: print(type(pickle.loads(pickle.dumps(Mine()))).__name__))
        print(__name__, sys.argv, sys.path[0], globals().get("__file__"))
        sys.exit(7)
    """
    arguments = [*way, "--help", "a b"]
    ours, theirs = (python(code, *arguments, through=through, status=7).stdout for through in (UNEDITED, ()))
    assert ours == theirs.replace("/./", "/")


def test_the_command_is_still_there_and_a_missing_script_is_named(python):
    assert python("", "--version", through=UNEDITED).stdout.split() == ["cuelight", cuelight.__version__]
    assert "no file 'absent.py'" in python("", "absent.py", through=UNEDITED, status=2).stderr


def test_onnx_runtimes_tools_write_the_same_files(python, tmp_path):
    graph = """(float[n,32] x) => (float[n,32] y) {
        a = MatMul(x, w)  b = Add(a, bias)  c = Identity(b)  y = Relu(c) }"""
    # Whole numbers, so that both runtimes calibrate to the same bits.
    weight = np.random.default_rng(0).integers(-4, 4, (32, 32)).astype(np.float32)
    save_model(tmp_path / "dense.onnx", graph, {"w": weight, "bias": weight[0]})
    code = """
        import sys, numpy as np, onnx
        from onnxruntime import quantization as q
        from onnxruntime.quantization.matmul_bnb4_quantizer import MatMulBnb4Quantizer
        from onnxruntime.tools.onnx_model_utils import optimize_model
        from pathlib import Path
        out = Path(sys.argv[1]); out.mkdir()
        class Reader(q.CalibrationDataReader):
            feeds = iter([{"x": np.arange(64, dtype=np.float32).reshape(2, 32)}])
            def get_next(self): return next(self.feeds, None)
        q.quant_pre_process("dense.onnx", out / "prepared.onnx", skip_symbolic_shape=True)
        q.quantize_dynamic("dense.onnx", out / "dynamic.onnx")
        q.quantize_static("dense.onnx", out / "static.onnx", Reader())
        four = MatMulBnb4Quantizer(onnx.load("dense.onnx"), 1, 32); four.process()
        four.model.save_model_to_file(str(out / "four.onnx"))
        optimize_model(Path("dense.onnx"), out / "optimized.onnx")
    """
    python(code, "main.py", "theirs")
    python(code, "main.py", "ours", through=UNEDITED)
    ours, theirs = (
        {file.name: onnx.load(file).graph for file in (tmp_path / side).iterdir()}
        for side in ("ours", "theirs")
    )
    assert len(ours) == 5
    assert ours == theirs
    assert "Identity" not in {node.op_type for node in ours["optimized.onnx"].node}


def test_a_model_that_only_onnx_runtime_runs_is_still_optimized(python, tmp_path):
    model = onnx.parser.parse_model(
        '<ir_version: 9, opset_import: ["": 17, "com.microsoft": 1]> g (float[2,2] x) => (float[2,2] y) '
        "{ y = com.microsoft.Inverse(x) }"
    )
    onnx.save(model, tmp_path / "rare.onnx")
    code = """
        import onnxruntime as ort
        options = ort.SessionOptions(); options.optimized_model_filepath = "written.onnx"
        ort.InferenceSession("rare.onnx", options).run(None, {})
    """
    assert "unsupported operator: com.microsoft.Inverse" in python(code, through=UNEDITED, status=1).stderr
    assert onnx.load(tmp_path / "written.onnx").graph.node[0].op_type == "Inverse"


@pytest.mark.parametrize("check", ["1", "fast"])
def test_an_overflow_is_printed_once_and_while_the_program_runs(python, check):
    code = """
        import numpy as np, onnxruntime as ort, os, time
        session = ort.InferenceSession("root.onnx")
        reading, writing = os.pipe(); os.dup2(writing, 2)
        for value in (4, -1, -1): session.run(None, {"x": np.float32([value])})
        print(os.read(reading, 999).decode(), end="")
        del session
        os.write(2, b"end"); print(os.read(reading, 999).decode())
    """
    assert python(code, through=UNEDITED, CUELIGHT_CHECK_OVERFLOW=check).stdout == (
        "cuelight: root.onnx: Overflow in run 1: node 'root' (Sqrt) made nan at index 0 of 'y' (float32)\n"
        "  input 'x': -1 to -1\nend\n"
    )


def test_each_session_gets_its_own_files(python, tmp_path):
    code = "import application, onnxruntime\nkept = onnxruntime.InferenceSession('root.onnx')\n" + WORK * 2
    folders = {f"CUELIGHT_{name}": f"seen/{name}" for name in ("DUMP", "PROFILE", "RECORD")}
    done = python(code, through=UNEDITED, **folders)
    assert done.stdout == "cuelight 3.0\n" * 2
    traces = sorted((tmp_path / "seen/RECORD").glob("root-*.trace"))
    assert [[run.inputs["x"].item() for run in cuelight.Trace(path)] for path in traces[-2:]] == [[4, 9]] * 2
    profiles = sorted((tmp_path / "seen/PROFILE").iterdir())
    assert ["root" in json.dumps(json.loads(path.read_text())) for path in profiles[-2:]] == [True] * 2
    assert len(profiles) == 3
    assert cuelight.read_dump(max((tmp_path / "seen/DUMP").iterdir()))[1]["y"] == 3
    assert all(f"cuelight: root.onnx: wrote {path}\n" in done.stderr for path in traces + profiles)


def test_only_failures_are_recorded_and_a_dump_follows_its_configuration(python, tmp_path):
    settings = {"dump_path": "inputs", "dump_mode": "input", "dump_list": [{}]}
    (tmp_path / "dump.json").write_text(json.dumps({"dump": settings}))
    code = """
        import numpy as np, onnxruntime as ort
        session = ort.InferenceSession("pick.onnx")
        for place in (0, 5): session.run(None, {"x": np.float32([1, 2]), "i": np.int64([place])})
    """
    save_model(tmp_path / "pick.onnx", "(float[2] x, int64[1] i) => (float[1] y) { y = Gather(x, i) }")
    python(code, through=UNEDITED, status=1, CUELIGHT_RECORD_FAILURES="failed", CUELIGHT_DUMP="dump.json")
    (path,) = (tmp_path / "failed").iterdir()
    assert [run.inputs["i"].item() for run in cuelight.Trace(path)] == [5]
    assert set(cuelight.read_dump(tmp_path / "inputs")[0]) == {"x", "i"}


@pytest.mark.parametrize("method", ["fork", "spawn", "forkserver"])
def test_a_child_observes_the_session_that_it_inherits(python, tmp_path, method):
    code = f"""
        import multiprocessing, numpy as np, onnxruntime as ort
        session = ort.InferenceSession("root.onnx")
        def work(): session.run(None, {{"x": np.float32([4])}})
        if __name__ == "__main__":
            child = multiprocessing.get_context("{method}").Process(target=work)
            child.start(); child.join()
            print(child.pid)
    """
    child = python(code, through=UNEDITED, CUELIGHT_PROFILE="seen").stdout.strip()
    (path,) = (tmp_path / "seen").glob(f"root-{child}-*.json")
    assert '"Sqrt"' in path.read_text()


def test_a_forked_childs_threads_are_all_recorded(python, tmp_path):
    code = """
        import numpy as np, onnxruntime as ort, os, sys, threading
        session, gate = ort.InferenceSession("root.onnx"), threading.Barrier(8)
        def work(): gate.wait(); session.run(None, {"x": np.float32([4])})
        if child := os.fork(): print(os.waitpid(child, 0)[0]); sys.exit()
        os.chdir("/")
        for _ in range(7): threading.Thread(target=work).start()
        work()
    """
    child = python(code, through=UNEDITED, CUELIGHT_RECORD="seen").stdout.strip()
    assert [len(cuelight.Trace(path)) for path in (tmp_path / "seen").glob(f"root-{child}-*")] == [8]


def test_sigterm_leaves_the_profile_and_a_foreign_dump_list_stops_nothing(python, tmp_path):
    settings = {"dump_path": "dumps", "dump_list": [{"layer": ["of_another_model"]}]}
    (tmp_path / "dump.json").write_text(json.dumps({"dump": settings}))
    code = """
        import numpy as np, onnxruntime as ort, signal
        session = ort.InferenceSession("root.onnx")
        session.run(None, {"x": np.float32([4])})
        signal.raise_signal(signal.SIGTERM)
    """
    variables = {"CUELIGHT_PROFILE": "seen", "CUELIGHT_DUMP": "dump.json", "CUELIGHT_RECORD": "false"}
    assert "root.onnx is not dumped" in python(code, through=UNEDITED, status=-15, **variables).stderr
    assert ['"Sqrt"' in path.read_text() for path in (tmp_path / "seen").iterdir()] == [True]
    assert not (tmp_path / "false").exists()


@pytest.mark.parametrize(
    ("variable", "value", "message"),
    [("CHECK_OVERFLOW", "maybe", "must be 0, 1 or fast"), ("PROFILE", "root.onnx/x", "Not a directory")],
)
def test_a_wrong_variable_is_named(python, variable, value, message):
    last = python(WORK, through=UNEDITED, status=1, **{f"CUELIGHT_{variable}": value}).stderr.splitlines()[-1]
    assert f"CUELIGHT_{variable}" in last
    assert message in last
