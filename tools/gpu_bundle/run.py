"""Checks a device of cuelight, then times it against PyTorch. It prints a report in Markdown."""

import argparse
import sys
import tempfile
import time
import traceback
from pathlib import Path

import torch

from gpu_bundle.architectures import CASES, make_case
from gpu_bundle.model_check import ModelCheck
from gpu_bundle.programs import CheckError, Programs, choose_libraries, host_folders, unpack
from gpu_bundle.report import Report, describe_host
from gpu_bundle.suites import conformance, node_tests

BUNDLE = Path(__file__).resolve().parent
SUITES = {"conformance": conformance, "node-tests": node_tests}
# Each part may take its share of the time that is left, so that one that hangs leaves time for the others.
SHARES = {"conformance": 1, "node-tests": 3} | dict.fromkeys(CASES, 1)
TIME_LIMIT = 450  # With the import of PyTorch and the report, under 8 minutes.


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.ArgumentDefaultsHelpFormatter
    )
    parser.add_argument("--device", default="cuda:0", help="cuda:N, cpu or simulated:0")
    parser.add_argument("--only", nargs="+", choices=SHARES, default=list(SHARES), help="the parts to run")
    parser.add_argument("--rounds", type=int, default=6, help="of timing, or 0 for none")
    parser.add_argument("--seconds", type=float, default=1, help="of each turn in a round")
    parser.add_argument("--time-limit", type=float, default=TIME_LIMIT, help="in seconds, for the whole")
    return parser.parse_args()


def run_part(name: str, programs: Programs, arguments: argparse.Namespace, report: Report) -> None:
    if name in SUITES:
        report.checks[name] = SUITES[name](programs, arguments.device)
        return
    with tempfile.TemporaryDirectory(dir=programs.work) as folder, torch.inference_mode():
        case = make_case(name)
        model = ModelCheck(programs, arguments.device, case, BUNDLE / f"graphs/{name}.onnx", Path(folder))
        report.checks[name] = model.check()
        if arguments.rounds > 0:
            report.times[case.description] = model.time(arguments.rounds, arguments.seconds)


def run_parts(programs: Programs, arguments: argparse.Namespace) -> Report:
    report = Report(describe_host(programs, arguments.device, (BUNDLE / "VERSION").read_text().strip()))
    waiting = {name: share for name, share in SHARES.items() if name in arguments.only}
    for name in list(waiting):
        start = time.monotonic()
        seconds = (programs.deadline - start) / sum(waiting.values()) * waiting.pop(name)
        try:
            run_part(name, programs.within(seconds), arguments, report)
        except Exception as error:  # PyTorch's failures share no narrower base class.
            report.checks.setdefault(name, "FAILED")
            report.failures[name] = str(error) if isinstance(error, CheckError) else traceback.format_exc()
        outcome = "failed" if name in report.failures else "passed"
        print(f"== {name} {outcome} in {time.monotonic() - start:.0f} s", file=sys.stderr)
    return report


def main() -> int:
    arguments, start = parse_arguments(), time.monotonic()
    # With PyTorch's own copies of cuBLASLt and cuDNN, both sides use the same.
    folders = host_folders(arguments.device, prefers_wheels=(torch.version.cuda or "").startswith("13."))
    with tempfile.TemporaryDirectory(prefix="cuelight-") as work:
        unpack(BUNDLE, Path(work))
        try:
            programs = choose_libraries(Path(work), arguments.device, folders, start + arguments.time_limit)
            report = run_parts(programs, arguments)
        except CheckError as error:
            print(f"run.py: {error}", file=sys.stderr)
            return 1
    print(report.markdown(time.monotonic() - start))
    return 1 if report.failures else 0


if __name__ == "__main__":
    sys.exit(main())
