# Running the program, and turning its exit codes into conditions.

fail <- function(kind, message, ...) {
  classes <- c(paste0("mlpkg_", kind), "mlpkg_error", "error", "condition")
  stop(structure(list(message = message, call = NULL, ...), class = classes))
}

check_text <- function(value, what) {
  if (!is.character(value) || length(value) == 0 || anyNA(value) || !all(nzchar(value))) {
    fail("usage", paste(what, "must be given as text"), status = 2L)
  }
}

check_switch <- function(value, name) {
  if (!isTRUE(value) && !isFALSE(value)) fail("usage", paste(name, "must be TRUE or FALSE"), status = 2L)
}

program <- function() {
  named <- getOption("mlpkg.program", Sys.getenv("MLPKG_PROGRAM"))
  found <- Sys.which(if (nzchar(named)) path.expand(named) else "mlpkg")
  if (!nzchar(found)) {
    fail("not_found", "the mlpkg program was not found; put it on PATH, or name it in options(mlpkg.program = )")
  }
  unname(found)
}

rscript <- function() file.path(R.home("bin"), "Rscript")

flag <- function(name, value) if (length(value) > 0) paste0("--", name, "=", value)

switch_flag <- function(name, is_on) {
  check_switch(is_on, sub("-", "_", name))
  if (is_on) paste0("--", name)
}

build_flag <- function(build) {
  policies <- c("auto", "never", "always")
  refuse <- function(...) fail("usage", paste("build must be one of", toString(policies)), status = 2L)
  flag("build", tryCatch(match.arg(build, policies), error = refuse))
}

path_flag <- function(name, path) {
  if (is.null(path)) return(NULL)
  check_text(path, paste("the path for", name))
  flag(name, path.expand(path[1]))
}

target_flags <- function(lib, python, prefix) {
  in_r <- !is.null(lib) || is.null(c(python, prefix))
  # As install.packages() chooses; with no library named, mlpkg takes the user's.
  if (is.null(lib) && file.access(.libPaths()[1], 2) == 0) lib <- .libPaths()[1]
  r <- if (in_r) c(flag("rscript", rscript()), path_flag("r-lib", lib))
  c(r, path_flag("python", python), path_flag("prefix", prefix))
}

run <- function(command, arguments, names, quiet) {
  if (command != "doctor") check_text(names, "the package")
  output <- tempfile()
  errors <- tempfile()
  # The R that mlpkg starts must see the packages and the mirrors of this session.
  old <- Sys.getenv(c("R_LIBS", "MLPKG_R_REPOS"))
  on.exit({
    do.call(Sys.setenv, as.list(old))
    unlink(c(output, errors))
  })
  Sys.setenv(
    R_LIBS = paste(.libPaths(), collapse = .Platform$path.sep),
    MLPKG_R_REPOS = paste(getOption("repos"), collapse = "\n")
  )
  words <- shQuote(c(command, "--json", arguments, "--", names))
  status <- suppressWarnings(system2(program(), words, stdout = output, stderr = if (quiet) errors else ""))
  text <- readLines(output, warn = FALSE, encoding = "UTF-8")
  result <- if (length(text) > 0) jsonlite::parse_json(text, simplifyVector = TRUE, simplifyDataFrame = FALSE)
  # In the C locale, R opens a path only if its bytes carry no mark.
  if (is.list(result) && Sys.getlocale("LC_CTYPE") %in% c("C", "POSIX")) {
    result <- rapply(result, function(text) `Encoding<-`(text, "unknown"), "character", how = "replace")
  }
  if (status == 0) {
    if (quiet) for (message in result$warnings) warning(message, call. = FALSE)
    return(result)
  }
  error <- result$error
  lines <- if (!is.null(error)) {
    c(error$message, sprintf("- %s", unlist(error$causes)), sprintf("hint: %s", unlist(error$hints)))
  } else if (quiet) {
    sub("^error: ", "", readLines(errors, warn = FALSE, encoding = "UTF-8"))
  } else {
    paste("mlpkg ended with exit code", status)
  }
  kind <- switch(as.character(status), "2" = "usage", "3" = "nothing_fits", "4" = "not_trusted", "130" = "interrupted", "failed")
  fail(kind, paste(lines, collapse = "\n"), status = status, result = result)
}
