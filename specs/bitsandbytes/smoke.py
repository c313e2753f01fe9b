"""Quantises some numbers and restores them. mlpkg sets ON_GPU."""

import torch
from bitsandbytes import functional

ON_GPU: bool

on_gpu = ON_GPU and torch.cuda.is_available()  # noqa: F821
# Before it had operators of PyTorch's, it computed on no CPU.
if on_gpu or hasattr(torch.ops.bitsandbytes, "quantize_blockwise"):
    numbers = torch.linspace(-1, 1, 4096, device="cuda" if on_gpu else "cpu")
    restored = functional.dequantize_blockwise(*functional.quantize_blockwise(numbers))
    assert (restored - numbers).abs().max() < 0.05
