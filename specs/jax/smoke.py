"""Compiles and runs a matrix product, on the GPU if it has its plugin. mlpkg sets ON_GPU."""

import jax

ON_GPU: bool

if not ON_GPU:  # noqa: F821
    jax.config.update("jax_platforms", "cpu")
matrix = jax.numpy.array([[1.0, 2.0], [3.0, 4.0]])
result = (matrix @ matrix + 1).tolist()
assert result == [[8, 11], [16, 23]], result
