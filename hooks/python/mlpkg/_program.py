"""Finds the program that this package carries, and runs it."""

from __future__ import annotations

import json
import os
import subprocess
import sys
import tempfile
from importlib import metadata
from pathlib import Path
from typing import Any, Mapping, Sequence, Union

from ._errors import BY_STATUS, Error

StrPath = Union[str, "os.PathLike[str]"]
INTERRUPTED = 130


def program() -> Path:
    """The `mlpkg` program of this very package, whatever is on PATH."""
    if os.environ.get("MLPKG_PROGRAM"):
        return Path(os.environ["MLPKG_PROGRAM"])
    name, site = "mlpkg.exe" if os.name == "nt" else "mlpkg", Path(__file__).parent.parent
    recorded = [file for own in metadata.distributions(name="mlpkg", path=[str(site)]) for file in own.files or []]
    # `pip install --target` moves it, and leaves the record as it was.
    for path in [site / "bin" / name, *(site / file for file in recorded if file.name == name)]:
        if path.is_file():
            return path.resolve()
    raise Error("the mlpkg program is missing from its package; install the package again")


def environment() -> dict[str, str]:
    return {**os.environ, "MLPKG_PYTHON": sys.executable}


def flags(options: Mapping[str, object]) -> list[str]:
    words = []
    for name, given in options.items():
        for value in given if isinstance(given, (list, tuple)) else [given]:
            if value is True:
                words.append(f"--{name}")
            elif value is not None and value is not False:
                words.append(f"--{name}={os.fspath(value) if isinstance(value, os.PathLike) else value}")
    return words


def run(command: str, arguments: Sequence[StrPath], options: Mapping[str, object]) -> dict[str, Any]:
    words = [str(program()), command, "--json", *flags(options), "--", *(os.fspath(one) for one in arguments)]
    complaint: list[str] = []
    with tempfile.TemporaryFile() as output:
        with subprocess.Popen(words, stdout=output, stderr=subprocess.PIPE, env=environment()) as child:
            try:
                # A notebook shows only what goes through sys.stderr.
                for line in (raw.decode(errors="replace") for raw in child.stderr or []):
                    if complaint or line.startswith("error: "):
                        complaint.append(line)
                    else:
                        sys.stderr.write(line)
            except KeyboardInterrupt:
                # A notebook may interrupt this process alone. The program undoes its work before it ends.
                try:
                    child.wait(1)
                except subprocess.TimeoutExpired:
                    child.terminate()
                    child.wait()
                raise
        output.seek(0)
        result: dict[str, Any] = json.loads(output.read() or "{}")
    if child.returncode == INTERRUPTED:
        raise KeyboardInterrupt
    if child.returncode != 0:
        message = "".join(complaint)[len("error: ") :].rstrip() or f"mlpkg ended with status {child.returncode}"
        raise BY_STATUS.get(child.returncode, Error)(message, child.returncode, result)
    return result
