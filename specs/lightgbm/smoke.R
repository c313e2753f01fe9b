# Trains a small model. mlpkg sets ACCELERATOR.
features <- matrix(as.numeric(0:199))
device <- c(cpu = "cpu", opencl = "gpu", cuda = "cuda")[[ACCELERATOR]]
parameters <- list(objective = "binary", verbose = -1, device_type = device)
model <- lgb.train(parameters, lgb.Dataset(features, label = as.numeric(features >= 100)), nrounds = 10)
predicted <- predict(model, matrix(c(0, 199)))
stopifnot(predicted[1] < 0.5, predicted[2] > 0.5)
