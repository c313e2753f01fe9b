# Shared by the scripts that deal in a package's dependencies.
input <- function(name) strsplit(Sys.getenv(name), "\n", fixed = TRUE)[[1]]
fail <- function(...) {
  message(...)
  quit(status = 1)
}
answer <- function(keys, values) writeLines(paste(keys, values, sep = "\t"), Sys.getenv("MLPKG_OUTPUT"), useBytes = TRUE)

split_needs <- function(fields) {
  needs <- trimws(unlist(strsplit(gsub("\\s+", " ", as.character(fields[!is.na(fields)])), ",")))
  needs[nzchar(needs)]
}
name_of <- function(need) sub("[ (].*", "", need)
allows <- function(need, version) {
  bound <- regmatches(need, regexec("\\( *([<>=!]+) *([^ )]+)", need))[[1]]
  length(bound) == 0 || do.call(bound[2], list(package_version(version), bound[3]))
}
kinds <- c("Depends", "Imports", "LinkingTo")
needs <- c(split_needs(read.dcf(input("MLPKG_DESCRIPTION"), kinds[1:(2 + nzchar(Sys.getenv("MLPKG_COMPILES")))])), input("MLPKG_TOOLS"))

repositories <- function() {
  repos <- if (nzchar(Sys.getenv("MLPKG_R_REPOS"))) input("MLPKG_R_REPOS") else getOption("repos")
  # With no mirror chosen, the first of R's own list will do.
  if ("@CRAN@" %in% repos) repos[repos == "@CRAN@"] <- utils::getCRANmirrors(local.only = TRUE)$URL[1]
  if (nzchar(Sys.getenv("MLPKG_NO_UPSTREAM"))) repos[startsWith(repos, "file:")] else repos
}
