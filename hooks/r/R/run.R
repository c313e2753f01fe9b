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
  carried <- system.file("bin", if (.Platform$OS.type == "windows") "mlpkg.exe" else "mlpkg", package = "mlpkg")
  if (!nzchar(named) && nzchar(carried)) return(carried)
  # Sys.which() runs a program of the system's, which a path does not need.
  found <- if (file.exists(named)) normalizePath(named) else Sys.which(if (nzchar(named)) named else "mlpkg")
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

host_flags <- function(host, gpu, driver) c(path_flag("host", host), flag("gpu", gpu), flag("driver", driver))

target_flags <- function(lib, python, prefix) {
  in_r <- !is.null(lib) || is.null(c(python, prefix))
  # As install.packages() chooses; with no library named, mlpkg takes the user's.
  if (is.null(lib) && file.access(.libPaths()[1], 2) == 0) lib <- .libPaths()[1]
  r <- if (in_r) c(flag("rscript", rscript()), path_flag("r-lib", lib))
  c(r, path_flag("python", python), path_flag("prefix", prefix))
}

start <- function(words, shows_progress) {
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
  to <- if (shows_progress) "" else errors
  status <- suppressWarnings(system2(program(), shQuote(c("--for-r", words)), stdout = output, stderr = to))
  read <- function(file) if (file.exists(file)) readLines(file, warn = FALSE, encoding = "UTF-8")
  list(status = status, output = read(output), errors = read(errors))
}

fail_with <- function(status, lines, result = NULL) {
  if (length(lines) == 0) lines <- paste("mlpkg ended with exit code", status)
  kind <- switch(as.character(status), "2" = "usage", "3" = "nothing_fits", "4" = "not_trusted", "130" = "interrupted", "failed")
  fail(kind, paste(sub("^error: ", "", lines), collapse = "\n"), status = status, result = result)
}

# The program writes its result as calls of list() and c(), with the bytes of each string as escapes.
read_result <- function(text) {
  result <- eval(str2lang(paste(text, collapse = "\n")), list(list = list, c = c, `-` = `-`), emptyenv())
  # In the C locale, R opens a path only if its bytes carry no mark.
  encoding <- if (Sys.getlocale("LC_CTYPE") %in% c("C", "POSIX")) "unknown" else "UTF-8"
  mark <- function(value) {
    if (is.character(value)) Encoding(value) <- encoding
    if (is.list(value)) lapply(value, mark) else value
  }
  mark(result)
}

ask <- function(command, arguments, names, quiet) {
  if (!identical(command, "doctor")) check_text(names, "the package")
  ended <- start(c(command, "--json", arguments, "--", names), shows_progress = !quiet)
  result <- if (length(ended$output) > 0) read_result(ended$output)
  if (ended$status == 0) {
    if (quiet) for (message in result$warnings) warning(message, call. = FALSE)
    return(result)
  }
  error <- result$error
  lines <- c(error$message, sprintf("- %s", unlist(error$causes)), sprintf("hint: %s", unlist(error$hints)))
  fail_with(ended$status, if (is.null(error)) ended$errors else lines, result)
}
