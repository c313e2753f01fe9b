# Without MLPKG_INSTALLS, lists what a package lacks. With it, R's own installer puts that into MLPKG_DESTINATION.
destination <- input("MLPKG_DESTINATION")
.libPaths(c(destination, input("MLPKG_LIBRARIES")))
is_met <- function(need) {
  name <- name_of(need)
  found <- if (name == "R") getRversion() else tryCatch(utils::packageVersion(name), error = function(e) NULL)
  !is.null(found) && allows(need, found)
}
unmet <- function() as.character(Filter(Negate(is_met), needs))

if (nzchar(Sys.getenv("MLPKG_INSTALLS"))) {
  options(warn = 1, Ncpus = getOption("Ncpus", as.integer(input("MLPKG_JOBS"))))
  # A package's build gets no secret. This R may need them to download, so the R that builds drops them as it starts.
  environ <- tempfile()
  writeLines(sprintf("%s=hidden", input("MLPKG_HIDDEN")), environ)
  Sys.setenv(R_ENVIRON_USER = environ)
  utils::install.packages(unique(name_of(unmet())), lib = destination, repos = repositories())
  if (length(unmet()) > 0) fail("R's installer did not provide ", toString(unmet()))
  added <- utils::installed.packages(destination, noCache = TRUE)
  answer(added[, "Package"], added[, "Version"])
} else {
  answer(name_of(unmet()), unmet())
}
