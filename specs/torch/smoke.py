"""Multiplies two matrices and convolves one. mlpkg sets ON_GPU."""

import torch

ON_GPU: bool

matrix = torch.tensor([[1.0, 2.0], [3.0, 4.0]], device="cuda" if ON_GPU else "cpu")  # noqa: F821
# The product runs in cuBLAS, the sum in a kernel of PyTorch's own, and the convolution in cuDNN.
result = (matrix @ matrix + 1).tolist()
assert result == [[8, 11], [16, 23]], result
image = matrix.reshape(1, 1, 2, 2)
assert torch.nn.functional.conv2d(image, image).item() == 30
