"""Opens each library that CuPy opens as it works, and computes where there is a GPU. mlpkg sets ON_GPU."""

import cupy
from cupy.cuda import cufft
from cupy_backends.cuda.libs import cublas, curand, cusolver, cusparse, nvrtc

ON_GPU: bool

assert cublas and cufft and curand and cusolver and cusparse and nvrtc
# CuPy asks the driver before it opens NVRTC, which compiles the sum below.
if ON_GPU:  # noqa: F821
    matrix = cupy.array([[1.0, 2.0], [3.0, 4.0]])
    result = (matrix @ matrix + 1).tolist()
    assert result == [[8, 11], [16, 23]], result
