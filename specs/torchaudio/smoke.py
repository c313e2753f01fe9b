"""Runs a filter that is compiled against PyTorch. mlpkg sets ON_GPU."""

import torch
import torchaudio

ON_GPU: bool

device = "cuda" if ON_GPU and torch.cuda.is_available() else "cpu"  # noqa: F821
signal, poles, zeros = (torch.tensor(row, device=device) for row in ([0.5, 0, 0], [1, -0.5], [1.0, 0]))
result = torchaudio.functional.lfilter(signal, poles, zeros).tolist()
assert result == [0.5, 0.25, 0.125], result
