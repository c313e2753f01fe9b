"""Trains a small model. mlpkg sets ACCELERATOR."""

import lightgbm
import numpy

ACCELERATOR: str

features = numpy.arange(200.0).reshape(-1, 1)
labels = (features[:, 0] >= 100).astype(float)
device = {"cpu": "cpu", "opencl": "gpu", "cuda": "cuda"}[ACCELERATOR]  # noqa: F821
parameters = {"objective": "binary", "verbose": -1, "device_type": device}
model = lightgbm.train(parameters, lightgbm.Dataset(features, labels), num_boost_round=10)
low, high = model.predict(numpy.array([[0.0], [199.0]]))
assert low < 0.5 < high, (low, high)
