"""Runs an operator that is compiled against PyTorch. mlpkg sets ON_GPU."""

import torch
import torchvision

ON_GPU: bool

device = "cuda" if ON_GPU else "cpu"  # noqa: F821
boxes = torch.tensor([[0.0, 0, 10, 10], [1, 1, 10, 10], [20, 20, 30, 30]], device=device)
kept = torchvision.ops.nms(boxes, torch.tensor([0.9, 0.8, 0.7], device=device), 0.5).tolist()
assert kept == [0, 2], kept
