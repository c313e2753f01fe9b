# Added by mlpkg: this core has random numbers of its own, so each new model takes its seed from R's, and set.seed() holds.
xgb.Booster.handle <- local({
    unseeded <- xgb.Booster.handle
    function(params = list(), ...) {
        if (length(params) > 0 && is.null(params[["seed"]])) params$seed <- sample.int(.Machine$integer.max, 1)
        unseeded(params = params, ...)
    }
})
