# Shared by the scripts that ask R's repositories.
input <- function(name) strsplit(Sys.getenv(name), "\n", fixed = TRUE)[[1]]
fail <- function(...) {
  message(...)
  quit(status = 1)
}
answer <- function(keys, values) writeLines(paste(keys, values, sep = "\t"), Sys.getenv("MLPKG_OUTPUT"), useBytes = TRUE)

repositories <- function() {
  repos <- if (nzchar(Sys.getenv("MLPKG_R_REPOS"))) input("MLPKG_R_REPOS") else getOption("repos")
  # With no mirror chosen, the first of R's own list will do.
  if ("@CRAN@" %in% repos) repos[repos == "@CRAN@"] <- utils::getCRANmirrors(local.only = TRUE)$URL[1]
  if (nzchar(Sys.getenv("MLPKG_NO_UPSTREAM"))) repos[startsWith(repos, "file:")] else repos
}
