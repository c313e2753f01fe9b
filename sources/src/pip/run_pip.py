"""Runs pip so that no secret reaches a command line or a build script, and with no network where mlpkg has none.

The first argument is a private file. It has pip's entry point, its settings, and the variables that hold secrets.
"""

import json
import os
import runpy
import socket
import subprocess
import sys
from typing import Any, Dict, NoReturn

# They download for pip, and need the password of a proxy as it does.
FETCHERS = ("git", "hg", "keyring", "svn")


def refuse(*arguments: Any, **options: Any) -> NoReturn:
    raise OSError("mlpkg may not reach upstream here")


def guard_children(job: Dict[str, Any]) -> None:
    start = subprocess.Popen.__init__

    def guarded(self: Any, args: Any, *rest: Any, **options: Any) -> None:
        if not isinstance(args, list) or os.path.splitext(os.path.basename(args[0]))[0] not in FETCHERS:
            variables = options.get("env") or os.environ
            options["env"] = {name: value for name, value in variables.items() if name not in job["hidden"]}
        start(self, args, *rest, **options)

    setattr(subprocess.Popen, "__init__", guarded)  # noqa: B010


def main() -> None:
    with open(sys.argv[1], encoding="utf-8") as file:
        job = json.load(file)
    guard_children(job)
    os.environ.update(job["settings"])
    if os.environ.get("MLPKG_NO_UPSTREAM"):
        # --no-index leaves pip its links, constraints and dependencies that are URLs.
        socket.getaddrinfo = refuse
    sys.argv = ["pip", *sys.argv[2:]]
    runpy.run_path(job["entry"], run_name="__main__")


if __name__ == "__main__":
    main()
