"""Runs and times the tools, and prints the rows of the table."""

import os
import re
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
import zipfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

REPOSITORY = Path(__file__).resolve().parent.parent
MLPKG = os.environ.get("MLPKG", str(REPOSITORY / "target/release/mlpkg"))
MAX_MEMORY = 300e6

misses: list[str] = []


@dataclass
class Cost:
    seconds: float
    #: Of the largest process, be it the tool or one that it ran.
    peak_bytes: int
    #: Of the tool alone, where it was watched.
    own_peak_bytes: int


def watch_memory(process: int) -> int:
    """Waits for it to end. The kernel tells a process's own peak only while it lives."""
    peak = 0
    while found := re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{process}/status").read_text()):
        peak = int(found[1]) * 1024
        time.sleep(0.005)
    return peak


def run(*words: str | Path, watched: bool = False) -> Cost:
    with tempfile.TemporaryFile() as output:
        started = time.perf_counter()
        child = subprocess.Popen(words, stdout=output, stderr=output)
        own_peak = watch_memory(child.pid) if watched else 0
        _, status, usage = os.wait4(child.pid, 0)
        seconds, child.returncode = time.perf_counter() - started, status
        output.seek(0)
        if status != 0:
            sys.exit(f"{words[:6]} failed:\n{output.read().decode()}")
    return Cost(seconds, usage.ru_maxrss * 1024, own_peak)


def remove(*folders: str) -> None:
    for folder in folders:
        shutil.rmtree(folder, ignore_errors=True)


def in_turns(rounds: int, *tools: Callable[[], Cost]) -> list[float]:
    """The median seconds of each, after a round that does not count."""
    costs = [[tool().seconds for tool in tools] for _ in range(rounds + 1)][1:]
    return [statistics.median(column) for column in zip(*costs, strict=True)]


def row(work: str, own: str, others: str, result: str, goal: str = "", holds: bool = True) -> None:
    print(f"| {work} | {own} | {others} | {result} | {goal}{'' if holds else ', **missed**'} |", flush=True)
    if not holds:
        misses.append(work)


def duration(seconds: float) -> str:
    return f"{seconds:.2f} s" if seconds >= 0.5 else f"{seconds * 1000:.0f} ms"


def compare(work: str, own: float, goal: float | None, others: dict[str, float]) -> None:
    """The goal is set against the first of `others`."""
    ratio = own / next(iter(others.values()))
    listed = ", ".join(f"{name} {duration(seconds)}" for name, seconds in others.items())
    row(work, duration(own), listed, f"{ratio:.2f} ×", f"≤ {goal} ×" if goal else "", not goal or ratio <= goal)


@contextmanager
def trusted(registry: str, location: str) -> Iterator[None]:
    run(MLPKG, "registry", "add", registry, location, "--root", f"{registry}/root.json")
    yield
    run(MLPKG, "registry", "remove", registry)


@contextmanager
def served(registry: str) -> Iterator[str]:
    command = [MLPKG, "registry", "serve", registry, "--listen", "127.0.0.1:0", "--json"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, text=True) as server:
        try:
            assert server.stdout
            yield next(word for line in server.stdout for word in line.split('"') if "http://" in word).rstrip("/")
        finally:
            server.terminate()


def install(tool: str, *words: str, cold: bool, watched: bool = False) -> Cost:
    """Into a new environment. The one before it is deleted first, as a CI job would."""
    remove("env", *([f"{tool}-home/cache"] if cold else []))
    run(sys.executable, "-m", "venv", "--without-pip", "env")
    os.sync()
    commands = {
        "mlpkg": [MLPKG, "install", "--python", "env"],
        "uv": ["tools/bin/uv", "pip", "install", "--python", "env", "--cache-dir", "uv-home/cache"],
        "pip": ["tools/bin/pip", "--python", "env", "install", "--cache-dir", "pip-home/cache"],
    }
    return run(*commands[tool], *words, watched=watched)


def own_bytes(folder: str) -> int:
    """Of the files that have no other hard link. A reflink counts in full."""
    stats = [path.lstat() for path in Path(folder).rglob("*")]
    return sum(stat.st_size for stat in stats if stat.st_nlink == 1)


def small_wheel(name: str, version: str) -> str:
    path = f"small/{name}-{version}-py3-none-any.whl"
    with zipfile.ZipFile(path, "w") as wheel:
        summary = f"Summary: One of many packages, and this one is called {name}"
        wheel.writestr(
            f"{name}-{version}.dist-info/METADATA",
            f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n{summary}\n",
        )
        wheel.writestr(f"{name}-{version}.dist-info/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\n")
        wheel.writestr(f"{name}-{version}.dist-info/RECORD", "")
        wheel.writestr(f"{name}/__init__.py", "")
    return path


def memory_row(work: str, cost: Cost) -> None:
    own, goal = cost.own_peak_bytes, f"≤ {MAX_MEMORY / 1e6:.0f} MB"
    child = f"a child process {cost.peak_bytes / 1e6:.0f} MB" if cost.peak_bytes > own + 20e6 else ""
    row(f"Peak memory: {work}", f"{own / 1e6:.0f} MB", child, "", goal, own <= MAX_MEMORY)
