library(Sys.getenv("MLPKG_PACKAGE"), lib.loc = Sys.getenv("MLPKG_LIBRARY"), character.only = TRUE)
ACCELERATOR <- Sys.getenv("MLPKG_ACCELERATOR")
