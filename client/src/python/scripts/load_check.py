"""Imports a binding, and runs its smoke test, from a preview of the environment.

It runs under -S, so that nothing of the environment as it is now gets on the path.
"""

import importlib
import io
import json
import site
import sys


def main() -> None:
    # -I ignores PYTHONIOENCODING, and Windows would write in its code page.
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(encoding="utf-8", errors="backslashreplace")
    with open(sys.argv[1], encoding="utf-8") as file:
        job = json.load(file)
    sys.prefix = sys.exec_prefix = job["prefix"]
    for folder in job["sites"]:
        site.addsitedir(folder)
    # cuda-pathfinder looks for NVIDIA's libraries in these, whatever is on the path.
    vars(site)["getsitepackages"] = lambda prefixes=None: list(job["sites"])
    for module in job["imports"]:
        importlib.import_module(module)
    if job["smoke_test"]:
        code = compile(job["smoke_test"], "<smoke test>", "exec")
        accelerator = job["accelerator"]
        exec(code, {"__name__": "__main__", "ON_GPU": accelerator != "cpu", "ACCELERATOR": accelerator})


if __name__ == "__main__":
    main()
