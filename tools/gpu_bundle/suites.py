"""The conformance suite and ONNX's node tests. Each returns a summary, or raises CheckError."""

import itertools
import json
import re
from collections import Counter
from pathlib import Path

from gpu_bundle.programs import (
    EXPECTED_REFUSALS,
    LAST_CHARACTERS,
    NODE_TESTS,
    CheckError,
    Programs,
    exit_text,
)

BATCH = 300  # Node tests to a process, so that a crash leaves the others' grades known.
CHECK_STATUSES = (0, 1, 3)  # All passed, some were refused, some were wrong.
# They expect other random numbers, another rounding, or an answer that docs/supported-operators.md overrules.
EXPECTED_WRONG = """
    training_dropout training_dropout_default training_dropout_default_mask training_dropout_mask
    dft_inverse dft_inverse_opset19 maxunpool_export_with_output_shape
    resize_downsample_scales_cubic_align_corners resize_downsample_scales_linear_align_corners"""


def conformance(programs: Programs, device: str) -> str:
    results = programs.work / "conformance.json"
    options = ("--gtest_filter=*Conformance*", f"--gtest_output=json:{results}")
    done = programs.call("devices_tests", *options, CUELIGHT_TEST_DEVICE=device, RC_PARAMS="seed=1")
    if done.returncode != 0:
        raise CheckError(f"{exit_text('devices_tests', done)}\n{done.stdout[-LAST_CHARACTERS:]}")
    # GoogleTest passes where its filter matches nothing, and where tests are skipped.
    tests = [test for suite in json.loads(results.read_text())["testsuites"] for test in suite["testsuite"]]
    passed = sum(test["result"] == "COMPLETED" and device in test.get("value_param", "") for test in tests)
    if not tests or passed < len(tests):
        raise CheckError(f"only {passed} of {len(tests)} tests ran on {device}")
    return f"{passed} tests passed"


def expected_grades(work: Path) -> dict[str, str]:
    """By folder. Every test passes but those that are listed."""
    grades = {
        # These draw ten random bits, which now and then are the stored ones.
        f"{NODE_TESTS}/{path.name}": "random" if path.name.startswith("test_bernoulli") else "passed"
        for path in sorted((work / NODE_TESTS).iterdir())
    }
    refused = " ".join(re.findall(r"^ .*", (work / EXPECTED_REFUSALS).read_text(), re.MULTILINE))
    for names, grade in ((refused, "refused"), (EXPECTED_WRONG, "wrong")):
        grades |= {f"{NODE_TESTS}/test_{name}": grade for name in names.split()}
    return grades


def has_grade(result: dict[str, str], grade: str) -> bool:
    if grade == "random":
        return result["status"] == "passed" or "values differ" in result["message"]
    return result["status"] == grade


def node_tests(programs: Programs, device: str) -> str:
    expected = expected_grades(programs.work)
    folders, faults = list(expected), []
    for start, name in itertools.product(range(0, len(folders), BATCH), dict.fromkeys(("cpu", device))):
        batch = folders[start : start + BATCH]
        try:
            found = programs.report(
                "check", *batch, "--device", name, "--log-level=off", statuses=CHECK_STATUSES
            )
        except CheckError as error:
            faults.append(f"{batch[0]} to {batch[-1]} on {name}: {error}")
            continue
        faults += [
            f"{folder} on {name}: {result['status']}, not {expected[folder]}: {result['message']}"
            for folder, result in zip(batch, found["folders"], strict=True)
            if not has_grade(result, expected[folder])
        ]
    if faults:
        raise CheckError("\n".join(faults))
    counts = ", ".join(f"{count} {grade}" for grade, count in Counter(expected.values()).most_common())
    return f"all {len(folders)} have the CPU's grade: {counts}"
