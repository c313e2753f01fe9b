# Shared by the scripts that deal in a package's dependencies.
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
