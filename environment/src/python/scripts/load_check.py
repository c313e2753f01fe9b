"""Imports some packages, and runs their smoke tests, from a preview of the environment.

It runs under -S, so that nothing of the environment as it is now gets on the path.
"""

import functools
import gc
import importlib
import io
import json
import os
import site
import sys
import traceback
from importlib.machinery import EXTENSION_SUFFIXES, ModuleSpec, PathFinder, SourceFileLoader
from typing import Any, Callable, Dict, List, Optional, Set, Tuple

MAPS = "/proc/self/maps"
SPAWNS = ("subprocess.Popen", "os.system", "os.exec", "os.posix_spawn", "os.fork")
# ctypes runs this to find a library. It reads only the loader's cache, which is watched anyway.
LIST_LIBRARIES = ["/sbin/ldconfig", "-p"]
# The exit code for an exception that does not come from the loader.
RAISED = 70


class Reads:
    """The files and directories that the check looks at, whether or not they are there."""

    def __init__(self) -> None:
        self.paths: Set[str] = set()
        # What another process reads cannot be seen.
        self.is_complete = hasattr(sys, "addaudithook") and os.path.exists(MAPS)

    def note(self, path: object) -> None:
        if isinstance(path, (str, bytes, os.PathLike)):
            self.paths.add(os.path.abspath(os.fsdecode(path)))

    def on_event(self, event: str, arguments: Tuple[Any, ...]) -> None:
        if event in SPAWNS:
            self.is_complete = self.is_complete and len(arguments) > 1 and arguments[1] == LIST_LIBRARIES
        elif event in ("os.listdir", "os.scandir") or (event == "open" and not arguments[2] & os.O_WRONLY):
            self.note(arguments[0])

    def start(self) -> None:
        if not self.is_complete:
            return
        sys.addaudithook(self.on_event)
        noting_stat = Noting(self, os.stat)
        for supporting in (os.supports_dir_fd, os.supports_fd, os.supports_follow_symlinks):
            supporting.add(noting_stat)
        os.stat = noting_stat

    def save(self, to: str) -> None:
        if not self.is_complete:
            return
        paths = self.paths.copy()
        with open(MAPS, "rb") as maps:
            rows = [os.fsdecode(line.rstrip(b"\n")).split(maxsplit=5) for line in maps]
        paths.update(row[5] for row in rows if len(row) == 6 and os.path.isfile(row[5]))
        with open(to, "w", encoding="utf-8") as file:
            json.dump(sorted(paths), file)


class Noting:
    """Stands for a built-in function. A plain one would become a method where pathlib keeps it in a class."""

    def __init__(self, reads: Reads, function: Callable[..., Any]) -> None:
        self.reads = reads
        self.function = function
        functools.update_wrapper(self, function)

    def __call__(self, path: Any, *arguments: Any, **options: Any) -> Any:
        self.reads.note(path)
        return self.function(path, *arguments, **options)


class OwnModules:
    """Finds the package itself past PYTHONPATH. Its dependencies are found as the user's `import` finds them."""

    def __init__(self, names: List[str], passed_over: List[str]) -> None:
        self.names = {name.split(".")[0] for name in names}
        self.passed_over = passed_over

    def find_spec(self, name: str, path: object = None, target: object = None) -> Optional[ModuleSpec]:
        if name not in self.names:
            return None
        return PathFinder.find_spec(name, [folder for folder in sys.path if folder not in self.passed_over])


def has_ended(process: int) -> bool:
    # On Windows, any signal would end it.
    if os.name == "posix":
        try:
            os.kill(process, 0)
        except OSError:
            return True
    return False


def keep_bytecode_within(preview: str, installer: int) -> None:
    """A link in the preview leads into the environment itself, which must not change yet."""
    inside = os.path.join(os.path.realpath(preview), "")
    set_data = SourceFileLoader.set_data

    def set_data_inside(loader: SourceFileLoader, path: str, data: bytes, **options: Any) -> None:
        # After a kill the stage may be gone, and Python would make its directories again.
        if os.path.realpath(path).startswith(inside) and not has_ended(installer):
            set_data(loader, path, data, **options)

    setattr(SourceFileLoader, "set_data", set_data_inside)  # noqa: B010
    sys.dont_write_bytecode = False


def is_the_loaders(error: Optional[BaseException]) -> bool:
    """Whether it is, or goes back to, a native library that did not load."""
    seen = set()
    while error and id(error) not in seen:
        seen.add(id(error))
        if isinstance(error, ImportError) and (error.path or "").endswith(tuple(EXTENSION_SUFFIXES)):
            return True
        frames = [frame for frame, _ in traceback.walk_tb(error.__traceback__)]
        if isinstance(error, OSError) and frames and frames[-1].f_globals.get("__name__") == "ctypes":
            return True
        error = error.__cause__ or error.__context__
    return False


def run(check: Dict[str, Any]) -> None:
    os.environ.update(check["env"])
    try:
        for module in check["imports"]:
            importlib.import_module(module)
        if check["smoke_test"]:
            code = compile(check["smoke_test"], "<smoke test>", "exec")
            accelerator = check["accelerator"]
            exec(code, {"__name__": "__main__", "ON_GPU": accelerator != "cpu", "ACCELERATOR": accelerator})
    except BaseException as error:
        traceback.print_exc()
        sys.exit(1 if is_the_loaders(error) else RAISED)


def main() -> None:
    # Importing a framework makes a million objects, and hardly any garbage.
    gc.disable()
    # -I ignores PYTHONIOENCODING, and Windows would write in its code page.
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(encoding="utf-8", errors="backslashreplace")
    with open(sys.argv[1], encoding="utf-8") as file:
        job = json.load(file)
    keep_bytecode_within(job["sites"][0], job["installer"])
    reads = Reads()
    reads.start()
    sys.prefix = sys.exec_prefix = job["prefix"]
    sys.path[:0] = job["python_path"]
    for folder in [job["user_site"], *job["sites"]]:
        if folder:
            site.addsitedir(folder)
    own = OwnModules([name for check in job["checks"] for name in check["imports"]], job["python_path"])
    if job["python_path"]:
        sys.meta_path.insert(0, own)
    # cuda-pathfinder looks for NVIDIA's libraries in these, whatever is on the path.
    vars(site)["getsitepackages"] = lambda prefixes=None: list(job["sites"])
    for name in sorted(own.names) if job["user_site"] else []:
        found = own.find_spec(name)
        if found and found.origin and found.origin.startswith(job["user_site"] + os.sep):
            sys.exit(f"`import {name}` would find {found.origin} first; remove that copy, or set PYTHONNOUSERSITE=1")
    # A package may read the command line as it is imported.
    del sys.argv[1:]
    for position, check in enumerate(job["checks"]):
        with open(job["progress"], "w", encoding="utf-8") as file:
            file.write(str(position))
        run(check)
    reads.save(job["read"])


if __name__ == "__main__":
    main()
