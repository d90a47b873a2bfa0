"""The examples of the README and of two guides run as shown, and the manual's links resolve."""

import os
import re
import shlex
import sys
from pathlib import Path

import pytest

from benchmarks.environments import ROOT
from embedding import call

PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted(ROOT.glob("docs/**/*.md"))]
CODE_BLOCK = re.compile(r"^ *```(\w*)\n(.*?)^ *```$", re.MULTILINE | re.DOTALL)

# Commands that would build or test from inside a test. Each has the stage of .ci/run that does its work, and
# the shell code that stands for it here.
COVERED_BY_CI = {
    "tools/dev build": ("tools/dev test", ""),
    "tools/dev demo": ("tools/dev test", ""),  # test_demo.py plays the scenes.
    "tools/dev test": ("tools/dev test", ""),
    "tools/dev venv test": ("tools/dev test", f"echo {shlex.quote(sys.executable)}"),
    "pip install .": ("tools/dev check wheel", "export PYTHONPATH=$PWD/build/python"),
}


def prelude():
    """Shell functions that take the place of those programs, and fail on any other use of them."""
    cases = "".join(f"'{command}') {code} ;;\n" for command, (_, code) in COVERED_BY_CI.items())
    return f"""
        set -euxo pipefail
        covered() {{ case "$*" in {cases} *) echo "CI does not run: $*" >&2; kill $$ ;; esac; }}
        tools/dev() {{ covered tools/dev "$@"; }}
        pip() {{ covered pip "$@"; }}
    """


def shell_code(language, code, name):
    """The commands that run one block of a page. They may make files whose names begin with `name`."""
    if language == "sh":
        return code
    if language == "python":
        return f"python - <<'END'\n{code}END\n"
    assert language == "cpp", f"a block of '{language}' cannot be run:\n{code}"
    options = "-std=c++20 $(printf ' -I%s' build/include/* build/generated) -Lbuild -lcuelight -lfmt"
    return f"c++ -xc++ - {options} -o {name} <<'END'\n{code}END\nLD_LIBRARY_PATH=build ./{name}\n"


def follow(page, folder, skipped=()):
    """Runs a page's blocks in one shell. A `text` block is all that the block before it must print.

    In a `console` block, each command after "$ " must print the lines below it, whatever its status.
    """
    for name in ("build", "tools"):
        (folder / name).symlink_to(ROOT / name)
    script, shown = prelude(), {}
    for index, (language, code) in enumerate(CODE_BLOCK.findall((ROOT / page).read_text())):
        if language == "text":
            shown[folder / f"block{index - 1}.out"] = code
        elif language == "console":
            for step, transcript in enumerate(re.split(r"^\$ ", code, flags=re.MULTILINE)[1:]):
                output = folder / f"block{index}.{step}.out"
                command, shown[output] = transcript.split("\n", 1)
                script += f"set +x; {{ {command}; }} >{output} 2>&1 || true; set -x\n"
        elif language not in skipped:
            script += f"{{\n{shell_code(language, code, f'block{index}')}}} >{folder}/block{index}.out\n"
    path = f"{Path(sys.executable).parent}:{os.environ['PATH']}"
    call(
        "bash",
        "-c",
        script,
        cwd=folder,
        env=os.environ | {"PATH": path, "PYTHONPATH": "", "TMPDIR": str(folder)},
    )

    assert shown
    for output, text in shown.items():
        pattern = ".*".join(map(re.escape, text.split("...")))
        assert re.fullmatch(pattern, output.read_text()), f"{page} shows\n{text}but got\n{output.read_text()}"


def test_the_readme_runs(tmp_path):
    follow("README.md", tmp_path)
    assert (tmp_path / "out/output_0.npy").is_file()


@pytest.mark.usefixtures("minilm")  # It skips the test where the hub cannot be reached.
def test_getting_started_runs(tmp_path):
    follow("docs/getting-started.md", tmp_path)


def test_the_debugging_guide_runs(tmp_path):
    follow("docs/debugging.md", tmp_path, skipped=["cpp"])  # That is a fragment.


def test_ci_has_the_stages_that_cover_the_commands_left_out():
    assert {stage for stage, _ in COVERED_BY_CI.values()} <= set((ROOT / ".ci/run").read_text().splitlines())


def prose(page):
    return CODE_BLOCK.sub("", page.read_text())


def anchors(page):
    """The names that GitHub gives to a page's headings. A heading that is repeated gets a number."""
    headings = re.findall(r"^#+ (.*)", prose(page), re.MULTILINE)
    names = [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]
    return {*names, *(f"{name}-{repeat}" for name in names for repeat in range(1, names.count(name)))}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_relative_links_resolve(page):
    def resolves(link):
        path, _, anchor = link.partition("#")
        target = page.parent / path if path else page
        return target.exists() and (not anchor or anchor in anchors(target))

    without_code = re.sub(r"`[^`]*`", "", prose(page))
    links = re.findall(r"\]\((?!\w+:)([^)\s]+)", without_code)
    assert [link for link in links if not resolves(link)] == []
