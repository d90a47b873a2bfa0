"""Becomes the `cuelight` command that the package carries."""

import os
import signal
import sys

from cuelight._runtimes import COMMAND


def main() -> None:
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)  # Python ignores it, and the command would inherit that.
    os.execv(COMMAND, ["cuelight", *sys.argv[1:]])


if __name__ == "__main__":
    main()
