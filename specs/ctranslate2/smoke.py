"""Converts an array in its library. It computes nothing else without a model. mlpkg sets ON_GPU."""

import ctranslate2
import numpy

ON_GPU: bool

assert "float32" in ctranslate2.get_supported_compute_types("cuda" if ON_GPU else "cpu")  # noqa: F821
numbers = numpy.array([1.5, 2], "float32")
view = ctranslate2.StorageView.from_array(numbers)
if hasattr(ctranslate2, "DataType"):
    view = view.to(ctranslate2.DataType.float16)
result = numpy.array(view).tolist()
assert result == [1.5, 2], result
