"""mlpkg from Python. Each function runs the command of its name, and returns what that prints with `--json`.

Where no environment is named, the one that is running is meant.
"""

from __future__ import annotations

import importlib
import sys
import warnings
from typing import Any, Literal, Sequence

from ._errors import Error, NothingFitsError, NotTrustedError, UsageError
from ._program import StrPath, program, run

__all__ = [
    "Error",
    "NotTrustedError",
    "NothingFitsError",
    "UsageError",
    "doctor",
    "install",
    "paths",
    "program",
    "resolve",
]


def install(
    *requests: str,
    requirements: StrPath | None = None,
    python: StrPath | None = None,
    prefix: StrPath | None = None,
    create: bool = False,
    upgrade: bool = False,
    dry_run: bool = False,
    offline: bool = False,
    build: Literal["auto", "never", "always"] = "auto",
    host: StrPath | None = None,
    gpu: str | Sequence[str] = (),
    driver: str | None = None,
    quiet: bool = False,
) -> dict[str, Any]:
    """Installs requests such as "torch" or "mxnet@1.9+cu115-sm61", and what a requirements file lists."""
    where = {"python": python, "prefix": prefix, "create": create, "host": host, "gpu": gpu, "driver": driver}
    how = {"requirement": requirements, "upgrade": upgrade, "dry-run": dry_run, "offline": offline, "build": build}
    outcome = run("install", requests, {**where, **how, "yes": True, "quiet": quiet})
    importlib.invalidate_caches()
    stale = {gone["name"].split("-")[0] for gone in outcome["removed"]} & set(sys.modules)
    if stale and python is None and not dry_run:
        warnings.warn(f"restart Python to use the new {', '.join(sorted(stale))}", stacklevel=2)
    return outcome


def resolve(
    request: str,
    *,
    python: StrPath | None = None,
    offline: bool = False,
    build: Literal["auto", "never", "always"] = "auto",
    host: StrPath | None = None,
    gpu: str | Sequence[str] = (),
    driver: str | None = None,
) -> dict[str, Any]:
    """Tells which build would be installed. Where none fits, the error's `result` says why each lost."""
    options = {"python": python, "offline": offline, "build": build, "host": host, "gpu": gpu, "driver": driver}
    return run("resolve", [request], {**options, "quiet": True})


def paths(
    name: str, *, python: StrPath | None = None, prefix: StrPath | None = None, debug: bool = False
) -> dict[str, Any]:
    """Tells where an installed package's headers and libraries lie, and the flags that use them."""
    return run("paths", [name], {"python": python, "prefix": prefix, "debug": debug, "quiet": True})


def doctor(
    path: StrPath | None = None,
    *,
    fix: bool = False,
    host: StrPath | None = None,
    gpu: str | Sequence[str] = (),
    driver: str | None = None,
) -> dict[str, Any]:
    """Names what keeps a library, folder or environment from loading. Faults are its answer, and raise nothing."""
    options = {"fix": fix, "yes": fix, "host": host, "gpu": gpu, "driver": driver}
    try:
        return run("doctor", [] if path is None else [path], options)
    except Error as error:
        if "faults" in error.result:
            return error.result
        raise
