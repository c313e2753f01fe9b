# Has R's own installer put what a package lacks into MLPKG_DESTINATION. Writes "name<TAB>version" for each.
input <- function(name) strsplit(Sys.getenv(name), "\n", fixed = TRUE)[[1]]
destination <- input("MLPKG_DESTINATION")
.libPaths(c(destination, input("MLPKG_LIBRARIES")))

fields <- read.dcf(input("MLPKG_DESCRIPTION"), c("Depends", "Imports", if (nzchar(Sys.getenv("MLPKG_COMPILES"))) "LinkingTo"))
needs <- trimws(c(unlist(strsplit(gsub("\\s+", " ", fields[!is.na(fields)]), ",")), input("MLPKG_TOOLS")))
needs <- needs[nzchar(needs)]
name_of <- function(need) sub("[ (].*", "", need)
is_met <- function(need) {
  name <- name_of(need)
  found <- if (name == "R") getRversion() else tryCatch(utils::packageVersion(name), error = function(e) NULL)
  bound <- regmatches(need, regexec("\\( *([<>=!]+) *([^ )]+)", need))[[1]]
  !is.null(found) && (length(bound) == 0 || do.call(bound[2], list(found, bound[3])))
}
unmet <- function() Filter(Negate(is_met), needs)
fail <- function(...) {
  message(...)
  quit(status = 1)
}

wanted <- unique(name_of(unmet()))
if (length(wanted) > 0) {
  if ("R" %in% wanted || nzchar(Sys.getenv("MLPKG_OFFLINE"))) fail("it needs ", toString(unmet()))
  if (nzchar(Sys.getenv("MLPKG_R_REPOS"))) options(repos = input("MLPKG_R_REPOS"))
  repos <- getOption("repos")
  # With no mirror chosen, the first of R's own list will do.
  repos[repos == "@CRAN@"] <- utils::getCRANmirrors(local.only = TRUE)$URL[1]
  options(warn = 1, Ncpus = getOption("Ncpus", as.integer(input("MLPKG_JOBS"))))
  utils::install.packages(wanted, lib = destination, repos = repos)
  if (length(unmet()) > 0) fail("R's installer did not provide ", toString(unmet()))
}
added <- utils::installed.packages(destination, noCache = TRUE)
writeLines(paste(added[, "Package"], added[, "Version"], sep = "\t"), Sys.getenv("MLPKG_OUTPUT"))
