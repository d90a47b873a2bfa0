"""How `cuelight inspect` shows streams, events and super kernels."""

import json
import shutil
import subprocess

import pytest

from builders import save_chain
from programs import HANG_SECONDS, cuelight, report

# With one core to spare, the scope may keep its own while it waits for the other branch.
WAITING = ("--threads=2", "--streams=2", "--super-kernels=off", "--scope=main=stem|a|join")


def section(text, heading):
    lines = text.splitlines()
    body = lines[lines.index(heading) + 1 :]
    return [line.strip() for line in body[: [line[0] == " " for line in body].index(False)]]


def waits(result):
    return [
        (event["after_step"], wait["step"], wait["in_memory"])
        for event in result["event_list"]
        for wait in event["waits"]
    ]


def test_json_lists_agree_with_the_counts_and_the_steps(fork):
    result = report("inspect", fork, "--streams=2", "--super-kernels=off", "--scope=left=a")
    steps, launches = result["schedule"], result["launch_list"]
    assert (result["streams"], result["events"], result["reserved_cores"]) == (2, 2, 0)
    assert (len(launches), len(result["event_list"])) == (result["launches"], result["events"])
    assert sorted(step for launch in launches for step in launch["steps"]) == list(range(6))
    for index, step in enumerate(steps):
        assert index in launches[step["launch"]]["steps"]
        assert launches[step["launch"]]["streams"] == [step["stream"]]
    crossings = [
        (earlier, index, False)
        for index, step in enumerate(steps)
        for earlier in step["after"]
        if steps[earlier]["stream"] != step["stream"]
    ]
    assert sorted(waits(result)) == sorted(crossings)


def test_text_shows_streams_events_and_reserved_cores(fork):
    text = cuelight("inspect", fork, *WAITING).stdout
    assert section(text, "Streams") == [
        "0: 4 steps in 1 launch: stem .. join",
        "1: 2 steps in 2 launches: b0 .. b1",
    ]
    assert section(text, "Events") == [
        "0: stem (stream 0) -> b0 (stream 1), by message",
        "1: b1 (stream 1) -> join (stream 0), in memory",
    ]
    assert section(text, "Super kernels") == ["main: 4 steps on 1 core, stream 0: stem .. join"]
    assert "Steps 6, launches 3, streams 2, events 2\nA run reserves 2 cores" in text


def test_text_says_why_a_scope_was_cut(fork):
    text = cuelight("inspect", fork, "--threads=1", *WAITING[1:]).stdout
    (cut,) = section(text, "Cuts: deadlock")
    assert cut.startswith("main_split_")
    assert "'join'" in cut
    assert "reserves" not in text
    assert "in memory" not in "".join(section(text, "Events"))


def test_text_stays_short_for_thousands_of_steps(tmp_path):
    text = cuelight("inspect", save_chain(tmp_path / "model.onnx", 3000), "--scope=even=[02468]$").stdout
    assert len(text.splitlines()) < 50
    # All steps are cut from the one before, but the first of `even` and the first of the automatic scope.
    assert section(text, "Cuts: obstacle")[-1] == f"and {2998 - 12} more, which --json lists"


@pytest.mark.skipif(not shutil.which("dot"), reason="Graphviz is not installed")
@pytest.mark.parametrize("options", [WAITING, ("--streams=2", '--scope=a"\\=.'), ("--streams=2",)], ids=str)
def test_graphviz_draws_what_the_json_lists(fork, options):
    result, dot = report("inspect", fork, *options), cuelight("inspect", fork, *options, "--dot").stdout
    done = subprocess.run(
        ["dot", "-Tjson0"], input=dot, capture_output=True, text=True, timeout=HANG_SECONDS, check=True
    )
    assert "Warning" not in done.stderr
    drawing = json.loads(done.stdout)
    objects = drawing["objects"]
    step_of = {item["_gvid"]: int(item["name"][4:]) for item in objects if item["name"].startswith("step")}

    boxes = [sorted(step_of[node] for node in item["nodes"]) for item in objects if "nodes" in item]
    assert sorted(boxes) == sorted(launch["steps"] for launch in result["launch_list"] if launch["scope"])
    colours = {(result["schedule"][step]["stream"], objects[at]["fillcolor"]) for at, step in step_of.items()}
    assert len(colours) == len({colour for _, colour in colours}) == 2
    arrows = [
        (step_of[edge["tail"]], step_of[edge["head"]], "in memory" in edge["label"])
        for edge in drawing["edges"]
        if edge.get("label")
    ]
    assert sorted(arrows) == sorted(waits(result))
