# Trains a small model. mlpkg sets ACCELERATOR.
features <- matrix(as.numeric(0:199))
on_gpu <- if (packageVersion("xgboost") >= "2") list(device = "cuda") else list(tree_method = "gpu_hist")
parameters <- c(list(objective = "binary:logistic"), if (ACCELERATOR == "cuda") on_gpu)
model <- xgb.train(parameters, xgb.DMatrix(features, label = as.numeric(features >= 100)), nrounds = 10)
predicted <- predict(model, matrix(c(0, 199)))
stopifnot(predicted[1] < 0.5, predicted[2] > 0.5)
