# Multiplies two matrices. mlpkg sets ACCELERATOR.
ones <- mx.nd.ones(c(2, 2), ctx = if (ACCELERATOR == "cuda") mx.gpu() else mx.cpu())
stopifnot(all(as.array(mx.nd.dot(ones, ones)) == 2))
