"""Scans a row of ones with no decay, with its kernel where there is a GPU. mlpkg sets ON_GPU."""

import torch
from mamba_ssm.ops.selective_scan_interface import selective_scan_fn, selective_scan_ref

ON_GPU: bool

device, scan = ("cuda", selective_scan_fn) if ON_GPU else ("cpu", selective_scan_ref)  # noqa: F821
ones = torch.ones(1, 1, 4, device=device)
result = scan(ones, ones, torch.zeros(1, 1, device=device), ones, ones).flatten().tolist()
assert result == [1, 2, 3, 4], result
