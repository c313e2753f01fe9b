"""Has torch tell a build script of the GPU that is built for, which this machine need not have."""

from __future__ import annotations

import os
import sys
from importlib.machinery import ModuleSpec, PathFinder
from types import ModuleType
from typing import Any

MAJOR, MINOR = os.environ["TORCH_CUDA_ARCH_LIST"].split(";")[0].split(".")


def pretend(cuda: Any) -> None:
    cuda.is_available = lambda: True
    cuda.device_count = lambda: 1
    cuda.current_device = lambda: 0
    cuda.get_device_capability = lambda device=None: (int(MAJOR), int(MINOR))


class TorchFinder:
    def find_spec(self, name: str, path: object = None, target: object = None) -> ModuleSpec | None:
        spec = PathFinder.find_spec(name) if name == "torch" else None
        if spec is not None:
            loader: Any = spec.loader
            execute = loader.exec_module

            def execute_and_pretend(module: ModuleType) -> None:
                execute(module)
                pretend(module.cuda)

            loader.exec_module = execute_and_pretend
        return spec


sys.meta_path.insert(0, TorchFinder())
