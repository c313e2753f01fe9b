"""mlpkg beside uv and pip, in one run: `python3 benches/speed.py [installs] [planning] [memory] [scale] [doctor]`.

It needs Linux, Python 3.10, cargo, PyPI and 12 GB in the folder for temporary files. Each figure is the median
of runs in which the tools take turns. It exits 1 if a goal is missed.
"""

import functools
import http.server
import os
import re
import shutil
import statistics
import subprocess
import sys
import tempfile
import threading
import time
import zipfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

REPOSITORY = Path(__file__).resolve().parent.parent
MLPKG = os.environ.get("MLPKG", str(REPOSITORY / "target/release/mlpkg"))
LARGE_WHEEL = "mxnet-cu115==1.9.1"
LARGE_REQUEST = "mxnet@1.9+cu115-sm61"
STACK = ["torch", "transformers", "accelerate", "datasets"]
MAX_MEMORY = 300e6
VARIANTS = ["cpu", "cu115", "cu118", "cu126", "cu128"]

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


def bytes_fetched(registry: str, work: Callable[[], Cost]) -> int:
    """What a plain web server sends to a client that has only just been given the root."""
    sizes = []

    class Counting(http.server.SimpleHTTPRequestHandler):
        def send_header(self, keyword: str, value: str) -> None:
            if keyword == "Content-Length":
                sizes.append(int(value))
            super().send_header(keyword, value)

        def log_message(self, format: str, *args: object) -> None:
            pass

    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), functools.partial(Counting, directory=registry)) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        with trusted(registry, f"http://127.0.0.1:{server.server_port}"):
            work()
        server.shutdown()
    return sum(sizes)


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


@functools.cache
def large_wheel() -> Path:
    """It is also published to `large`."""
    run("tools/bin/pip", "download", "--no-deps", "--no-cache-dir", "--dest", "wheels", LARGE_WHEEL)
    wheel = next(Path("wheels").iterdir())
    run(MLPKG, "registry", "init", "large", "--keys", "keys")
    run(MLPKG, "registry", "publish", "large", wheel, "--keys", "keys")
    return wheel


def install_large(*flags: str, cold: bool = True) -> Cost:
    return install("mlpkg", LARGE_REQUEST, "--no-deps", *flags, cold=cold)


def own_bytes(folder: str) -> int:
    """Of the files that have no other hard link. A reflink counts in full."""
    stats = [path.lstat() for path in Path(folder).rglob("*")]
    return sum(stat.st_size for stat in stats if stat.st_nlink == 1)


def second_environment(uv: Callable[[], Cost]) -> None:
    """The first one stays, so that by default the second cannot have its files."""
    install_large(cold=False)
    os.rename("env", "first")
    for mode in ("auto", "hardlink"):
        peer, own = in_turns(9, uv, functools.partial(install_large, "--link-mode", mode, cold=False))
        cost = f"{duration(own)}, {own_bytes('env') / 1e6:.0f} MB"
        row(f"A second environment, `--link-mode {mode}`", cost, f"uv {duration(peer)}", f"{own / peer:.2f} ×")
    remove("first")


def installs() -> None:
    size = large_wheel().stat().st_size
    with served("large") as url, trusted("large", url):
        words = [LARGE_WHEEL, "--no-deps", "--index-url", f"{url}/simple"]
        for name, cold, rounds, goal in [("Cold", True, 5, 0.5), ("Warm", False, 9, None)]:
            peers = [functools.partial(install, tool, *words, cold=cold) for tool in ("uv", "pip")]
            own, uv = in_turns(rounds, functools.partial(install_large, cold=cold), peers[0])
            [pip] = in_turns(1, peers[1])
            compare(f"{name} install of `mxnet-cu115` from a loopback registry", own, goal, {"uv": uv, "pip": pip})
        second_environment(functools.partial(install, "uv", *words, cold=False))
    fetched = bytes_fetched("large", install_large)
    figures = f"{fetched / 1e6:.0f} MB", f"the wheel {size / 1e6:.0f} MB", f"{fetched / size:.2f} ×"
    row("Bytes fetched for it", *figures, "≤ 0.45 ×", fetched <= 0.45 * size)

    # Without the cap, pip and uv would take a numpy with which it does not import.
    requests = {
        "mlpkg": ["mxnet@1.9.1+cpu"],
        "pip": ["mxnet==1.9.1", "numpy<1.24"],
        "uv": ["mxnet==1.9.1", "numpy<1.24"],
    }
    own, pip, uv = in_turns(5, *(functools.partial(install, tool, *requests[tool], cold=True) for tool in requests))
    compare("Cold install of MXNet CPU from PyPI, with dependencies and load check", own, 1.0, {"pip": pip, "uv": uv})


def planning() -> None:
    Path("stack.txt").write_text("\n".join(STACK))
    own = [MLPKG, "install", "-r", "stack.txt", "--python", "new", "--create", "--dry-run", "--gpu", "sm90"]
    peer = ["tools/bin/uv", "pip", "compile", "stack.txt", "--python", "tools", "--cache-dir", "uv-home/cache"]
    planned, compiled = in_turns(9, functools.partial(run, *own), functools.partial(run, *peer))
    compare(f"Planning {' + '.join(STACK)}, warm", planned, 3, {"`uv pip compile`": compiled})


def memory() -> None:
    watched = functools.partial(run, MLPKG, watched=True)
    watched_install = functools.partial(install, "mlpkg", LARGE_REQUEST, cold=True, watched=True)
    costs = {"`inspect` of `mxnet-cu115`": watched("inspect", large_wheel())}
    with served("large") as url, trusted("large", url):
        costs["its install"] = watched_install("--no-deps")
        costs["a copy of its registry"] = watched("mirror", "copy", "--registry", "large")
    remove("copy", "mlpkg-home/cache")
    costs["its mirror with NVIDIA's libraries"] = watched("mirror", "usb", LARGE_REQUEST, "--keys", "keys")
    with trusted("usb", "usb"):
        costs["an install from that, with its load check"] = watched_install()
    remove("usb", "env", "mlpkg-home/cache")
    for work, cost in costs.items():
        own, goal = cost.own_peak_bytes, f"≤ {MAX_MEMORY / 1e6:.0f} MB"
        child = f"a child process {cost.peak_bytes / 1e6:.0f} MB" if cost.peak_bytes > own + 20e6 else ""
        row(f"Peak memory: {work}", f"{own / 1e6:.0f} MB", child, "", goal, own <= MAX_MEMORY)


def small_wheel(name: str, version: str) -> str:
    path = f"small/{name}-{version}-py3-none-any.whl"
    with zipfile.ZipFile(path, "w") as wheel:
        summary = f"Summary: One of many packages, and this one is called {name}"
        wheel.writestr(f"{name}-{version}.dist-info/METADATA", f"Name: {name}\nVersion: {version}\n{summary}\n")
        wheel.writestr(f"{name}/__init__.py", "")
    return path


def fill(registry: str, packages: int) -> None:
    run(MLPKG, "registry", "init", registry, "--keys", "keys")
    for first in range(0, packages, 500):
        os.makedirs("small", exist_ok=True)
        builds = [f"{version}+{variant}" for version in (1, 2) for variant in VARIANTS]
        wheels = [small_wheel(f"p{number}", build) for number in range(first, first + 500) for build in builds]
        run(MLPKG, "registry", "publish", registry, *wheels, "--keys", "keys")
        remove("small")


def scale() -> None:
    sizes = {"ten-thousand": 10_000, "thousand": 1_000}
    for registry, packages in sizes.items():
        fill(registry, packages)
    os.sync()
    os.mkdir("small")
    numbers = iter(range(3, 1000))

    def resolve() -> Cost:
        return run(MLPKG, "resolve", f"p{next(numbers)}", "--python", "tools")

    def resolve_in(registry: str, url: str) -> Cost:
        with trusted(registry, url):
            return resolve()

    def publish(registry: str, prefix: str) -> Cost:
        wheel = small_wheel(f"{prefix}{next(numbers)}", "3+cpu")
        return run(MLPKG, "registry", "publish", registry, wheel, "--keys", "keys")

    with served("ten-thousand") as large, served("thousand") as small:
        urls = zip(sizes, (large, small), strict=True)
        own, tenth = in_turns(15, *(functools.partial(resolve_in, *pair) for pair in urls))
    compare("`resolve` among 10,000 packages with 100,000 variants", own, 2, {"at a tenth": tenth})
    fetched = bytes_fetched("ten-thousand", resolve)
    row("Bytes fetched for it", f"{fetched / 1e3:.0f} kB", "", "", "< 1 MB", fetched < 1e6)
    for work, prefix in [("a release of a known package", "p"), ("the first of a new one", "new")]:
        own, tenth = in_turns(15, *(functools.partial(publish, registry, prefix) for registry in sizes))
        compare(f"Publishing there: {work}", own, 2, {"at a tenth": tenth})


def doctor() -> None:
    """Each distribution has a library and twenty modules, and requires the one before it."""
    Path("empty.c").touch()
    run("cc", "-shared", "empty.c", "-o", "libempty.so")
    for count in (1000, 100):
        run(sys.executable, "-m", "venv", "--without-pip", f"with-{count}")
        site = next(Path(f"with-{count}").glob("lib/*/site-packages"))
        for number in range(count):
            info = site / f"p{number}-1.dist-info"
            files = [f"p{number}/libp{number}.so", *(f"p{number}/m{part}.py" for part in range(20))]
            for folder in (info, site / f"p{number}"):
                folder.mkdir()
            for file in files:
                shutil.copy("libempty.so" if file.endswith(".so") else "empty.c", site / file)
            (info / "METADATA").write_text(f"Name: p{number}\nVersion: 1\nRequires-Dist: p{max(number - 1, 0)}\n")
            (info / "RECORD").write_text("".join(f"{file},,\n" for file in [*files, f"{info.name}/RECORD"]))
    own, tenth = in_turns(9, *(functools.partial(run, MLPKG, "doctor", f"with-{count}") for count in (1000, 100)))
    compare("`doctor` on 1,000 distributions", own, 10, {"at a tenth": tenth})


def main() -> None:
    parts = {part.__name__: part for part in (installs, planning, memory, scale, doctor)}
    if not parts.keys() >= set(sys.argv[1:]):
        sys.exit(__doc__)
    if "MLPKG" not in os.environ:
        subprocess.run(["cargo", "build", "--quiet", "--locked", "--release"], cwd=REPOSITORY, check=True)
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        os.environ.update(MLPKG_HOME=f"{folder}/mlpkg-home", PIP_DISABLE_PIP_VERSION_CHECK="1")
        run(sys.executable, "-m", "venv", "tools")
        pins = (REPOSITORY / ".ci/requirements.txt").read_text().split()
        run("tools/bin/pip", "install", *(pin for pin in pins if pin.startswith("uv==")))
        os.environ["PATH"] += f"{os.pathsep}{folder}/tools/bin"
        print("| work | mlpkg | beside | ratio | goal |\n|---|---|---|---|---|")
        for name, part in parts.items():
            if name in (sys.argv[1:] or parts):
                part()
    sys.exit(1 if misses else 0)


if __name__ == "__main__":
    main()
