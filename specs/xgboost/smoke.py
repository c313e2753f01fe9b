"""Trains a small model. mlpkg sets ACCELERATOR."""

import numpy
import xgboost

ACCELERATOR: str

features = numpy.arange(200.0).reshape(-1, 1)
labels = (features[:, 0] >= 100).astype(float)
parameters = {"objective": "binary:logistic"}
if ACCELERATOR == "cuda":  # noqa: F821
    parameters.update({"tree_method": "gpu_hist"} if xgboost.__version__.startswith("1.") else {"device": "cuda"})
model = xgboost.train(parameters, xgboost.DMatrix(features, labels), num_boost_round=10)
low, high = model.predict(xgboost.DMatrix(numpy.array([[0.0], [199.0]])))
assert low < 0.5 < high, (low, high)
