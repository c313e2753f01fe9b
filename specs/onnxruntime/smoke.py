"""Runs a model that adds its input to itself. mlpkg sets ON_GPU."""

import numpy
import onnxruntime

ON_GPU: bool


def field(number: int, *parts: bytes) -> bytes:
    """One of a protobuf message, shorter than 128 bytes."""
    contents = b"".join(parts)
    return bytes([number << 3 | 2, len(contents)]) + contents


floats = field(2, field(1, b"\x08\x01"))
node = field(1, field(1, b"x"), field(1, b"x"), field(2, b"y"), field(4, b"Add"))
graph = field(7, node, field(2, b"sum"), field(11, field(1, b"x"), floats), field(12, field(1, b"y"), floats))
# IR version 7, and operator set 13.
model = b"\x08\x07" + graph + field(8, b"\x10\x0d")
on_gpu = ON_GPU and "CUDAExecutionProvider" in onnxruntime.get_available_providers()  # noqa: F821
session = onnxruntime.InferenceSession(model, providers=["CUDAExecutionProvider" if on_gpu else "CPUExecutionProvider"])
result = session.run(None, {"x": numpy.array([1, 2], "float32")})[0].tolist()
assert result == [2, 4], result
