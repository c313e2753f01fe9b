"""Sums a tensor over a job of one process. mlpkg sets ON_GPU."""

import os

import horovod.mxnet as hvd
import mxnet as mx

ON_GPU: bool

# Starting MPI outside its launcher is not safe on every cluster.
os.environ["HOROVOD_CONTROLLER"] = os.environ["HOROVOD_CPU_OPERATIONS"] = "gloo"
hvd.init()
context = mx.gpu() if ON_GPU else mx.cpu()  # noqa: F821
result = hvd.allreduce(mx.nd.array([1, 2], ctx=context), average=False).asnumpy().tolist()
hvd.shutdown()
assert result == [1, 2], result
