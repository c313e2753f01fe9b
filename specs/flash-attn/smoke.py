"""Attends evenly over equal values. It computes only on a GPU. mlpkg sets ON_GPU."""

import torch
from flash_attn import flash_attn_func

ON_GPU: bool

if ON_GPU:  # noqa: F821
    ones = torch.ones(1, 8, 1, 64, device="cuda", dtype=torch.float16)
    assert torch.allclose(flash_attn_func(ones, ones, ones), ones, atol=0.01)
