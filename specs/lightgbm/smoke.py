"""Trains a small model. mlpkg sets ON_GPU."""

import lightgbm
import numpy

ON_GPU: bool

features = numpy.arange(200.0).reshape(-1, 1)
labels = (features[:, 0] >= 100).astype(float)
parameters = {"objective": "binary", "verbose": -1, "device_type": "gpu" if ON_GPU else "cpu"}  # noqa: F821
model = lightgbm.train(parameters, lightgbm.Dataset(features, labels), num_boost_round=10)
low, high = model.predict(numpy.array([[0.0], [199.0]]))
assert low < 0.5 < high, (low, high)
