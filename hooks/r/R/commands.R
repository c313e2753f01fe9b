install <- function(requests, lib = NULL, python = NULL, prefix = NULL, build = c("auto", "never", "always"),
                    from = NULL, create = FALSE, upgrade = FALSE, dry_run = FALSE, quiet = FALSE,
                    host = NULL, gpu = NULL, driver = NULL, reinstall = FALSE, no_deps = FALSE) {
  check_switch(quiet, "quiet")
  arguments <- c(
    target_flags(lib, python, prefix), build_flag(build), path_flag("from", from), switch_flag("create", create),
    switch_flag("upgrade", upgrade), switch_flag("dry-run", dry_run), switch_flag("reinstall", reinstall),
    switch_flag("no-deps", no_deps), host_flags(host, gpu, driver), "--yes"
  )
  # In an R that mlpkg started, a profile that installs would start mlpkg again.
  if (nzchar(Sys.getenv("MLPKG_R_DEPTH"))) return(invisible())
  outcome <- ask("install", arguments, requests, quiet)
  for (package in outcome$packages) {
    if (package$target == "r" && !dry_run) note_library(package, is.null(lib))
    if (!quiet) message(paste(describe_package(package, dry_run), collapse = "\n"))
  }
  invisible(structure(outcome, class = c("mlpkg_outcome", "list")))
}

resolve <- function(request, build = c("auto", "never", "always"), host = NULL, gpu = NULL, driver = NULL) {
  arguments <- c(flag("rscript", rscript()), build_flag(build), host_flags(host, gpu, driver))
  structure(ask("resolve", arguments, request, quiet = TRUE), class = c("mlpkg_resolution", "list"))
}

paths <- function(name, lib = NULL, python = NULL, prefix = NULL, debug = FALSE) {
  if (is.null(c(lib, python, prefix))) lib <- library_of(name)
  ask("paths", c(target_flags(lib, python, prefix), switch_flag("debug", debug)), name, quiet = TRUE)
}

uninstall <- function(names, lib = NULL, python = NULL, prefix = NULL) {
  if (is.null(c(lib, python, prefix))) lib <- library_of(names)
  invisible(ask("uninstall", target_flags(lib, python, prefix), names, quiet = TRUE))
}

doctor <- function(path = NULL, lib = NULL, python = NULL, prefix = NULL) {
  examine <- function(arguments, names = NULL) {
    found <- function(error) if (is.null(error$result$faults)) stop(error) else error$result
    tryCatch(ask("doctor", arguments, names, quiet = TRUE), mlpkg_failed = found)$faults
  }
  if (!is.null(path)) check_text(path, "the path")
  if (is.null(c(path, lib, python, prefix))) lib <- .libPaths()
  faults <- c(
    if (!is.null(path)) examine(NULL, path.expand(path)),
    if (!is.null(c(python, prefix))) examine(target_flags(NULL, python, prefix)),
    unlist(lapply(lib, function(one) examine(target_flags(one, NULL, NULL))), recursive = FALSE)
  )
  for (fault in faults) message(fault$detail, "\n  in: ", fault$file, "\n  fix: ", fault$fix)
  if (length(faults) == 0) message("No faults")
  invisible(as.list(faults))
}

add_registry <- function(name, location, root, extends_catalog = FALSE) {
  check_text(name, "the registry's name")
  check_text(location, "its location")
  arguments <- c(path_flag("root", root), switch_flag("extends-catalog", extends_catalog))
  invisible(ask(c("registry", "add"), arguments, c(name[1], path.expand(location[1])), quiet = TRUE))
}

run <- function(...) {
  check_text(c(...), "the command")
  ended <- start(c(...), shows_progress = FALSE)
  if (ended$status != 0) fail_with(ended$status, ended$errors)
  if (length(ended$errors) > 0) message(paste(ended$errors, collapse = "\n"))
  writeLines(ended$output)
  invisible(ended$output)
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
