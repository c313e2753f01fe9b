"""Loads its kernels, which registers them with PyTorch, and runs one where there is a GPU. mlpkg sets ON_GPU."""

import importlib
import importlib.util

import torch

ON_GPU: bool

# Later releases move kernels from the first to the second.
for name in ("vllm._C", "vllm._C_stable_libtorch"):
    if importlib.util.find_spec(name):
        importlib.import_module(name)
gate = torch.ops._C.silu_and_mul
if ON_GPU:  # noqa: F821
    result = torch.ones(1, 64, device="cuda")
    gate(result, torch.zeros(1, 128, device="cuda"))
    assert not result.any(), result
