"""mlpkg beside uv and pip, in one run: `python3 benches/speed.py [PART…]`.

It needs Linux, Python 3.10, cargo, PyPI and 40 GB in the folder for temporary files. Each figure is the median
of runs in which the tools take turns. It exits 1 if a goal is missed.
The parts are stack, mirror, many, planning, installs, memory, scale and doctor.
"""

import functools
import http.server
import os
import shutil
import subprocess
import sys
import tempfile
import threading
from collections.abc import Callable
from pathlib import Path

from harness import (
    MLPKG,
    REPOSITORY,
    Cost,
    compare,
    duration,
    in_turns,
    install,
    memory_row,
    misses,
    own_bytes,
    remove,
    row,
    run,
    served,
    small_wheel,
    trusted,
)
from stack import many, mirror, planning, stack

LARGE_WHEEL = "mxnet-cu115==1.9.1"
LARGE_REQUEST = "mxnet@1.9+cu115-sm61"
VARIANTS = ["cpu", "cu115", "cu118", "cu126", "cu128"]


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
        memory_row(work, cost)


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
    parts = {part.__name__: part for part in (stack, mirror, many, planning, installs, memory, scale, doctor)}
    if not parts.keys() >= set(sys.argv[1:]):
        sys.exit(__doc__)
    if "MLPKG" not in os.environ:
        subprocess.run(["cargo", "build", "--quiet", "--locked", "--release"], cwd=REPOSITORY, check=True)
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        os.environ.update(
            MLPKG_HOME=f"{folder}/mlpkg-home", PIP_DISABLE_PIP_VERSION_CHECK="1", MLPKG_INDEX_PYTORCH="off"
        )
        # With this, uv's environment would compile on every import, and not only on the first.
        os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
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
