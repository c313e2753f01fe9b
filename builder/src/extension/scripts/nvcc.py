"""Runs the real nvcc for the wanted GPUs alone. `nvcc.json`, beside this file, names both."""

from __future__ import annotations

import json
import os
import re
import sys
from pathlib import Path

# Each takes a value, as the next word or after `=`. mlpkg counts the jobs, and threads would multiply them.
DROPPED = {"-gencode", "--generate-code", "-arch", "--gpu-architecture", "-code", "--gpu-code", "--threads", "-t"}


def narrowed(arguments: list[str], sms: list[int]) -> list[str]:
    kept = []
    asked = []
    words = iter(arguments)
    for word in words:
        option, equals, value = word.partition("=")
        if option in DROPPED:
            asked += re.findall(r"sm_(\d+[af]?)", value if equals else next(words, ""))
        else:
            kept.append(word)
    for sm in sms:
        # Code that uses one GPU's own instructions compiles for nothing less.
        target = next((own for own in (f"{sm}a", f"{sm}f") if own in asked), str(sm))
        kept.append(f"-gencode=arch=compute_{target},code=sm_{target}")
    return kept


settings = json.loads(Path(__file__).with_name("nvcc.json").read_text())
os.execv(settings["nvcc"], [settings["nvcc"], *narrowed(sys.argv[1:], settings["sms"])])
