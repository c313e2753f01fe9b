"""Multiplies two matrices. mlpkg sets ON_GPU."""

import mxnet as mx

ON_GPU: bool

context = mx.gpu() if ON_GPU else mx.cpu()  # noqa: F821
matrix = mx.nd.array([[1, 2], [3, 4]], ctx=context)
# The product runs in cuBLAS and the sum in a kernel of MXNet's own.
result = (mx.nd.dot(matrix, matrix) + 1).asnumpy().tolist()
assert result == [[8, 11], [16, 23]], result
