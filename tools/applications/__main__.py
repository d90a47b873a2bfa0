"""Runs published packages, unedited, on ONNX Runtime (ORT) and on cuelight, and compares them.

The first run installs the packages, and downloads and exports their models. The exit status is 3 if a result
differs, and 1 if an application fails. docs/applications.md gives the method.
"""

import argparse
import functools
import os
import subprocess
import sys

from applications.catalogue import APPLICATIONS
from applications.comparing import judge
from applications.running import ApplicationError, exact_results, run_rounds
from applications.table import failure_line, heading, table_line
from benchmarks.baselines import ORT, OURS
from benchmarks.environments import cpu_name, interpreter
from benchmarks.models import HubUnreachableError

FAILED, DIFFERENT = 1, 3


def check(name: str, rounds: int) -> int:
    """Prints the application's line, and returns an exit status."""
    application = APPLICATIONS[name]
    try:
        python, command = interpreter(application.environment), application.command()
        reports = run_rounds(python, command, rounds)
        ours, theirs = ([report.results for report in reports[engine]] for engine in (OURS, ORT))
        exact = functools.partial(exact_results, python, command)
        matches, verdict = judge(ours, theirs, exact if application.amplifies_rounding else None)
    except (ApplicationError, HubUnreachableError, subprocess.SubprocessError) as error:
        print(f"{name}: {error}", file=sys.stderr)
        print(failure_line(name), flush=True)
        return FAILED
    print(table_line(name, verdict, reports), flush=True)
    return 0 if matches else DIFFERENT


def main() -> int:
    parser = argparse.ArgumentParser(prog="tools/dev applications", description=__doc__)
    parser.add_argument("names", nargs="*", help=f"how the names begin, of: {', '.join(APPLICATIONS)}")
    parser.add_argument("--rounds", type=int, default=5, help="how often each engine runs each (default: 5)")
    options = parser.parse_args()
    if options.rounds < 1:
        parser.error("--rounds must be at least 1")
    for start in options.names:
        if not any(name.startswith(start) for name in APPLICATIONS):
            parser.error(f"no application's name begins with '{start}'; see --help")
    names = [name for name in APPLICATIONS if name.startswith(tuple(options.names) or "")]

    cores = len(os.sched_getaffinity(0))
    print(f"{cpu_name()}; cores: {cores}; rounds: {options.rounds}. Pairs of figures are cuelight / ORT.\n")
    print(heading(), flush=True)
    statuses = {name: check(name, options.rounds) for name in names}
    for status, words in ((FAILED, "Failed"), (DIFFERENT, "Different")):
        if found := [name for name in names if statuses[name] == status]:
            print(f"\n{words}: {', '.join(found)}")
    return FAILED if FAILED in statuses.values() else max(statuses.values())


if __name__ == "__main__":
    sys.exit(main())
