"""A fine-tuning environment, timed to the end of its first import, as that is what its user waits for."""

import functools
import os
import shutil
import subprocess
from pathlib import Path

from harness import (
    MLPKG,
    Cost,
    compare,
    duration,
    in_turns,
    install,
    memory_row,
    own_bytes,
    remove,
    row,
    run,
    served,
    small_wheel,
    trusted,
)

STACK = ["torch", "transformers", "accelerate", "datasets"]
#: For this GPU mlpkg takes the very files that uv and pip take.
TARGET = ["--gpu", "H100", "--driver", "595.45.04"]


def to_first_import(tool: str, *flags: str, cold: bool, watched: bool = False) -> Cost:
    cost = install(tool, *STACK, *flags, *(TARGET if tool == "mlpkg" else []), cold=cold, watched=watched)
    cost.seconds += run("env/bin/python", "-c", "import torch, transformers").seconds
    return cost


def timed(tool: str, *flags: str, cold: bool = False) -> functools.partial[Cost]:
    return functools.partial(to_first_import, tool, *flags, cold=cold)


def stack() -> None:
    for work, cold, rounds, goal in [("cold, from PyPI", True, 5, 1.3), ("warm", False, 15, 0.7)]:
        pip = to_first_import("pip", cold=cold).seconds
        own, uv = in_turns(rounds, timed("mlpkg", cold=cold), timed("uv", cold=cold))
        compare(f"The stack to its first import: {work}", own, goal, {"uv": uv, "pip": pip})
    remove("pip-home")

    memory_row("the stack, cold", to_first_import("mlpkg", cold=True, watched=True))
    again = functools.partial(run, MLPKG, "install", *STACK, "--python", "env", *TARGET)
    peer = functools.partial(
        run, "tools/bin/uv", "pip", "install", *STACK, "--python", "env", "--cache-dir", "uv-home/cache"
    )
    own, uv = in_turns(15, again, peer)
    compare("The stack, with nothing to do", own, 1.5, {"uv": uv})

    Path("pins.txt").write_bytes(subprocess.check_output(["tools/bin/uv", "pip", "freeze", "-q", "--python", "env"]))
    [checked] = in_turns(5, functools.partial(run, MLPKG, "check", "pins.txt", *TARGET))
    row("`check` of its pins", duration(checked), "", "", "≤ 2 s", checked <= 2)

    os.rename("env", "first")
    [uv] = in_turns(3, timed("uv"))
    for mode in ("auto", "copy", "hardlink"):
        [own] = in_turns(1, timed("mlpkg", "--link-mode", mode))
        cost = f"{duration(own)}, {own_bytes('env') / 1e6:.0f} MB"
        row(
            f"The stack while the last one stays, `--link-mode {mode}`", cost, f"uv {duration(uv)}", f"{own / uv:.2f} ×"
        )
    remove("first", "env", "mlpkg-home/cache", "uv-home")


def mirror() -> None:
    run(MLPKG, "mirror", "stack-mirror", *STACK, *TARGET, "--keys", "stack-keys")
    with served("stack-mirror") as url, trusted("stack-mirror", url):
        own, uv = in_turns(3, timed("mlpkg", cold=True), timed("uv", "--index-url", f"{url}/simple", cold=True))
    compare("The stack to its first import: cold, from a loopback mirror", own, 0.8, {"uv": uv})
    remove("stack-mirror", "env", "mlpkg-home/cache", "uv-home")


def many() -> None:
    """Each package is one small wheel, and all are named."""
    os.mkdir("small")
    wheels = [small_wheel(f"p{number}", "1") for number in range(1000)]
    for count in (1000, 100):
        os.mkdir(f"links-{count}")
        for wheel in wheels[:count]:
            shutil.copy(wheel, f"links-{count}")
        names = "".join(f"p{number}\n" for number in range(count))
        Path(f"{count}.txt").write_text(f"--no-index\n--find-links links-{count}\n{names}")
    remove("small")
    installs = [functools.partial(install, "mlpkg", "-r", f"{count}.txt", cold=True) for count in (1000, 100)]
    own, tenth = in_turns(3, *installs)
    compare("An environment of 1,000 packages, cold", own, 12, {"at a tenth": tenth})


def planning() -> None:
    Path("stack.txt").write_text("\n".join(STACK))
    own = [MLPKG, "install", "-r", "stack.txt", "--python", "new", "--create", "--dry-run", "--gpu", "sm90"]
    peer = ["tools/bin/uv", "pip", "compile", "stack.txt", "--python", "tools", "--cache-dir", "uv-home/cache"]
    planned, compiled = in_turns(9, functools.partial(run, *own), functools.partial(run, *peer))
    compare(f"Planning {' + '.join(STACK)}, warm", planned, 3, {"`uv pip compile`": compiled})
