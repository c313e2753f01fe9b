"""Imports a binding, and runs its smoke test, from a preview of the environment.

It runs under -S, so that nothing of the environment as it is now gets on the path.
"""

import importlib
import io
import json
import os
import site
import sys
from types import ModuleType

MAPS = "/proc/self/maps"


def list_loaded(to: str) -> None:
    """Writes down the modules and libraries in memory, on which the result rests."""
    # This way round, a lazy module is not woken.
    modules = [object.__getattribute__(one, "__dict__") for one in list(sys.modules.values()) if is_module(one)]
    paths = {module["__file__"] for module in modules if isinstance(module.get("__file__"), str)}
    with open(MAPS, "rb") as maps:
        rows = [os.fsdecode(line.rstrip(b"\n")).split(maxsplit=5) for line in maps]
    paths.update(row[5] for row in rows if len(row) == 6 and "x" in row[1] and os.path.isfile(row[5]))
    with open(to, "w", encoding="utf-8") as file:
        json.dump(sorted(paths), file)


def is_module(value: object) -> bool:
    return issubclass(type(value), ModuleType)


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
    if os.path.exists(MAPS):
        list_loaded(job["loaded"])


if __name__ == "__main__":
    main()
