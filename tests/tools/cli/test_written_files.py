"""What a command may replace, when its outputs appear, and who can read them."""

import os
import resource
import shutil
import signal
from pathlib import Path

import numpy as np
import onnx
import pytest

import cuelight as package
from benchmarks.environments import CUELIGHT
from benchmarks.processes import Process, wait_until
from builders import floats, parse_model, save_model, save_tensor
from dumps import save_configuration
from programs import cuelight, failure, report

RUN = ("run", "m.onnx", "-i", "x.npy")
AIPP = "aipp_op { aipp_mode: static input_format: RGB888_U8 }"


def contents(folder="."):
    return {str(path): path.read_bytes() for path in Path(folder).rglob("*") if path.is_file()}


def names(folder):
    return sorted(path.name for path in Path(folder).iterdir())


@pytest.fixture(autouse=True)
def _one_file_of_each_kind(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    model = parse_model(
        "(float[1,3,2,2] x) => (float[1,3,2,2] y) { y = Add(x, w) }", {"w": np.ones((1, 3, 2, 2), np.float32)}
    )
    onnx.save(model, "m.onnx", save_as_external_data=True, location="m.data", size_threshold=0)
    np.save("x.npy", np.ones((1, 3, 2, 2), np.float32))
    Path("a.cfg").write_text(AIPP)
    Path("notes").write_text("some notes")
    cuelight("compile", "m.onnx", "-o", "m.plan")
    cuelight(*RUN, "--record", "m.trace", "--profile", "p.json")
    Path("out").mkdir()


KINDS = ["m.onnx", "m.data", "x.npy", "a.cfg", "notes", "m.plan", "m.trace", "p.json"]
WRITERS = {
    "m.plan": ("compile", "m.onnx", "-o"),
    "m.trace": (*RUN, "--record"),
    "p.json": (*RUN, "--profile"),
}


@pytest.mark.parametrize(("own", "victim"), [(own, kind) for own in WRITERS for kind in KINDS if kind != own])
def test_a_command_replaces_no_file_of_another_kind(own, victim):
    before = contents()
    assert victim in failure(*WRITERS[own], victim)
    assert contents() == before
    cuelight(*WRITERS[own], own)


@pytest.mark.parametrize("victim", [kind for kind in KINDS if kind != "m.plan"])
def test_python_compiles_over_no_file_of_another_kind(victim):
    before = contents()
    with pytest.raises(package.InvalidError, match="would replace"):
        package.compile(Path("m.plan").read_bytes(), victim)
    assert contents() == before


@pytest.mark.parametrize("form", ["npy", "pb"])
@pytest.mark.parametrize("victim", [kind for kind in KINDS if kind != "x.npy"])
@pytest.mark.parametrize("index", [0, 5])
def test_outputs_replace_no_file_of_another_kind(victim, form, index):
    shutil.copyfile(victim, f"out/output_{index}.{form}")
    before = contents()
    assert "not a tensor file" in failure(*RUN, "-o", "out", "--format", form)
    assert contents() == before


@pytest.mark.parametrize("alias", [os.link, os.symlink], ids=["hard link", "symbolic link"])
@pytest.mark.parametrize(
    ("source", "name", "command"),
    [
        ("m.plan", "other", ("compile", "m.plan", "-o", "other")),
        ("m.trace", "other", ("replay", "m.trace", "--record", "other")),
        ("x.npy", "out/output_0.npy", (*RUN, "-o", "out")),
        ("x.npy", "out/output_0.npy", ("run", "m.onnx", "-i", "x=out/../out/output_0.npy", "-o", "out/")),
        ("x.npy", "out/output_3.1.npy", (*RUN, "-o", "out")),
    ],
)
def test_a_command_replaces_none_of_its_inputs(alias, source, name, command):
    alias(Path(source).resolve(), name)
    before = contents()
    assert "would replace" in failure(*command)
    assert contents() == before


def test_outputs_replace_no_weights_that_lie_in_a_tensor_file():
    np.save("output_0.npy", np.ones((1, 3, 2, 2), np.float32))
    model = onnx.load("m.onnx", load_external_data=False)
    for entry in model.graph.initializer[0].external_data:
        entry.value = {"location": "output_0.npy", "offset": "128"}.get(entry.key, entry.value)
    Path("m.onnx").write_bytes(model.SerializeToString())
    assert report(*RUN)["outputs"][0]["max"] == 2
    assert "would replace" in failure(*RUN, "-o", ".")


@pytest.mark.parametrize("command", ["run", "bench"])
@pytest.mark.parametrize("option", ["--record", "--profile"])
def test_an_empty_input_is_kept_too(command, option):
    save_model("o.onnx", "(optional(float[1]) x) => (bool y) { y = OptionalHasElement(x) }")
    Path("nothing.pb").touch()
    assert "would replace" in failure(command, "o.onnx", "-i", "nothing.pb", option, "./nothing.pb")


@pytest.mark.parametrize(
    "options",
    [
        ("--record", "new", "--profile", "out/../new"),
        ("--record", "out/output_0.npy", "-o", "out"),
        ("--profile", "out/output_0.npy", "-o", "./out"),
    ],
)
def test_two_outputs_do_not_share_a_name(options):
    before = contents()
    assert "would replace" in failure(*RUN, *options)
    assert contents() == before


def test_the_outputs_of_an_earlier_run_go_and_other_files_stay():
    others = ["output_0.npy.bak", "output_01.npy", "output_1.pb", "output_final.npy"]
    for name in ["output_0.npy", "output_0.2.npy", "output_1.npy", "output_10.npy", *others]:
        shutil.copyfile("x.npy", f"out/{name}")
    assert "output_1.pb" in cuelight(*RUN, "-o", "out").stderr
    assert names("out") == sorted(["output_0.npy", *others])
    assert np.load("out/output_0.npy").max() == 2


def save_copies(count, size):
    """Its first output is the input, and each of the others `size` copies of that."""
    outputs = "".join(f", float[{size}] y{index}" for index in range(count))
    nodes = " ".join(f"y{index} = Expand(x, s)" for index in range(count))
    graph = f"(float[1] x) => (float[1] y{outputs}) {{ y = Identity(x) {nodes} }}"
    model = save_model("copies.onnx", graph, {"s": np.array([size])})
    return lambda value: ("run", model, "-i", save_tensor(Path("v.npy"), floats(value)), "-o", "out")


def test_outputs_that_do_not_all_fit_leave_the_old_ones():
    command = save_copies(1, 10_000)
    cuelight(*command(1))
    before = contents("out")
    done = cuelight(
        *command(2), status=1, preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (999, 999))
    )
    assert "File too large" in done.stderr
    assert contents("out") == before
    assert names("out") == ["output_0.npy", "output_1.npy"]


def test_a_kill_while_outputs_are_written_leaves_a_mark_and_no_mixture(start):
    command, mark = save_copies(500, 4), Path("out/cuelight-incomplete")

    def values():
        return [np.load(path)[0] for path in Path("out").glob("output_*.npy")]

    def is_killed_in_time():
        cuelight(*command(1))
        process = start(Process(CUELIGHT, *command(2)))
        while not (mark / "output_1.npy").exists() and process.child.poll() is None:
            pass
        process.signal(signal.SIGKILL)
        return process.wait() != 0 and mark.exists()

    wait_until(is_killed_in_time)
    assert len(set(values())) <= 1
    assert len(values()) == 501 or not Path("out/output_0.npy").exists()
    cuelight(*command(3))
    assert (values(), mark.exists()) == ([3] * 501, False)


def test_only_the_owner_can_read_weights_and_tensors():
    save_model("g.onnx", "(int64[1] i) => (float[1] y) { y = Gather(e, i) }", {"e": floats(1, 2)})
    good, bad = (save_tensor(Path(f"{index}.npy"), np.array([index])) for index in (1, 9))
    failures = save_configuration(Path("f.json"), dump_path="out/failures", dump_scene="lite_exception")
    numbers = save_configuration(
        Path("s.json"), dump_path="out/statistics", dump_data="stats", dump_list=[{}]
    )
    cuelight("compile", "g.onnx", "-o", "out/plan", umask=0)
    cuelight("run", "g.onnx", "-i", bad, "--dump", failures, status=1, umask=0)
    observers = ["--dump", numbers, "--dump-dir", "out/dump", "--record", "out/trace"]
    cuelight("run", "g.onnx", "-i", good, "-o", "out", *observers, umask=0)
    files = [Path(name) for name in contents("out")]
    assert {path.suffix for path in files} == {"", ".npy", ".json", ".jsonl", ".csv", ".trace"}
    assert {path.stat().st_mode & 0o777 for path in files} == {0o600}
    assert [path.stat().st_mode & 0o777 for path in Path("out").glob("*/*")] == [0o700] * 3


def test_a_file_that_is_replaced_keeps_its_mode():
    commands = {"m.plan": ("compile", "m.onnx", "-o", "m.plan"), "out/output_0.npy": (*RUN, "-o", "out")}
    for name, command in commands.items():
        cuelight(*command)
        Path(name).chmod(0o644)
        cuelight(*command)
        assert Path(name).stat().st_mode & 0o777 == 0o644
