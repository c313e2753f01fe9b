"""Convolves a row of ones, with its kernel where there is a GPU. mlpkg sets ON_GPU."""

import torch
from causal_conv1d.causal_conv1d_interface import causal_conv1d_fn, causal_conv1d_ref

ON_GPU: bool

device, convolve = ("cuda", causal_conv1d_fn) if ON_GPU else ("cpu", causal_conv1d_ref)  # noqa: F821
result = convolve(torch.ones(1, 1, 4, device=device), torch.ones(1, 2, device=device)).flatten().tolist()
assert result == [1, 2, 2, 2], result
