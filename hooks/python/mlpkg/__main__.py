"""`python -m mlpkg`: the program, with this Python's environment as the active one."""

import os
import signal
import subprocess
import sys

from ._program import environment, program


def main() -> None:
    words = [str(program()), *sys.argv[1:]]
    if os.name != "nt":
        os.execve(words[0], words, environment())
    # Ctrl-C is the program's to handle.
    signal.signal(signal.SIGINT, lambda *_: None)
    sys.exit(subprocess.call(words, env=environment()))


if __name__ == "__main__":
    main()
