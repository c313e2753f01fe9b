# Compiles each binding from R's repositories against mlpkg's core, and trains. Run it from the top of the clone.
packages <- tempfile("library")
dir.create(packages)
.libPaths(c(packages, .libPaths()))
install.packages("hooks/r", repos = NULL, type = "source")

for (name in c("lightgbm", "xgboost")) {
  installed <- mlpkg::install(paste0(name, "+cpu"), build = "always")$packages[[1]]
  stopifnot(installed$r_binding == "build")
  library(name, character.only = TRUE)
  source(file.path("specs", name, "smoke.R"), local = list2env(list(ACCELERATOR = "cpu")))
}
stopifnot(length(mlpkg::doctor(lib = packages)) == 0)
