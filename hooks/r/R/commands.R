install <- function(requests, lib = NULL, python = NULL, prefix = NULL, build = c("auto", "never", "always"),
                    from = NULL, upgrade = FALSE, dry_run = FALSE, quiet = FALSE) {
  arguments <- c(
    target_flags(lib, python, prefix), flag("build", match.arg(build)), path_flag("from", from),
    switch_flag("upgrade", upgrade), switch_flag("dry-run", dry_run), "--yes"
  )
  outcome <- run("install", arguments, requests, quiet)
  for (package in outcome$packages) {
    if (package$target == "r" && !dry_run) note_library(package, is.null(lib))
    if (!quiet) report(package, dry_run)
  }
  invisible(outcome)
}

resolve <- function(request, build = c("auto", "never", "always"), host = NULL, gpu = NULL, driver = NULL) {
  arguments <- c(
    flag("rscript", rscript()), flag("build", match.arg(build)), path_flag("host", host),
    flag("gpu", gpu), flag("driver", driver)
  )
  run("resolve", arguments, request, quiet = TRUE)
}

paths <- function(name, lib = NULL, python = NULL, prefix = NULL, debug = FALSE) {
  in_r <- is.null(python) && is.null(prefix)
  if (in_r && is.null(lib)) lib <- library_of(name)
  run("paths", c(target_flags(lib, python, prefix, in_r || !is.null(lib)), switch_flag("debug", debug)), name, quiet = TRUE)
}

uninstall <- function(names, lib = NULL, python = NULL, prefix = NULL) {
  in_r <- is.null(python) && is.null(prefix)
  if (in_r && is.null(lib)) lib <- library_of(names)
  invisible(run("uninstall", target_flags(lib, python, prefix, in_r || !is.null(lib)), names, quiet = TRUE))
}

report <- function(package, dry_run) {
  verb <- if (package$already_installed) "Already installed:" else if (dry_run) "Would install" else "Installed"
  message(verb, " ", package$name, " ", package$version, "+", package$variant, " in ", package$environment)
  if (!is.null(package$use_gpu)) message("To use the GPU: ", package$use_gpu)
}

note_library <- function(package, is_default) {
  # R leaves the user's library off its path while that folder does not exist.
  if (is_default) .libPaths(c(package$environment, .libPaths()))
  if (!package$already_installed && isNamespaceLoaded(package$name)) {
    warning("another build of ", package$name, " is loaded; restart R to use the new one", call. = FALSE)
  }
}

# The first library in which mlpkg installed the first of these packages.
library_of <- function(names) {
  check_text(names, "the package's name")
  found <- .libPaths()[file.exists(file.path(.libPaths(), names[1], "mlpkg.json"))]
  if (length(found) > 0) found[1]
}
