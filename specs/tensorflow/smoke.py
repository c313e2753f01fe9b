"""Multiplies two matrices, on the GPU if it finds one. mlpkg sets ON_GPU."""

import tensorflow

ON_GPU: bool

if not ON_GPU:  # noqa: F821
    tensorflow.config.set_visible_devices([], "GPU")
matrix = tensorflow.constant([[1.0, 2.0], [3.0, 4.0]])
result = (matrix @ matrix + 1).numpy().tolist()
assert result == [[8, 11], [16, 23]], result
