local({
  mlpkg <- @MLPKG@
  install.packages <- function(pkgs, lib, repos = getOption("repos"), ...) {
    plain <- match.call()
    plain[[1]] <- quote(utils::install.packages)
    caller <- parent.frame()
    if (missing(pkgs) || is.null(repos)) return(invisible(eval(plain, caller)))
    plain$pkgs <- pkgs
    if (!file.exists(mlpkg)) mlpkg <- Sys.which("mlpkg")
    if (!nzchar(mlpkg)) stop("mlpkg is gone; take its block out of your .Rprofile", call. = FALSE)
    names <- grep("^[[:alpha:]][[:alnum:].]*$", pkgs, value = TRUE)
    ours <- if (length(names) > 0) suppressWarnings(system2(mlpkg, c("__r-packages", names), stdout = TRUE))
    if (!is.null(attr(ours, "status"))) stop("mlpkg cannot read its indexes", call. = FALSE)
    if (length(ours) > 0) {
      if (missing(lib) || is.null(lib)) lib <- .libPaths()[1]
      is_default <- file.access(lib[1], 2) != 0 && identical(lib, .libPaths()[1])
      old <- Sys.getenv(c("R_LIBS", "MLPKG_R_REPOS"))
      on.exit(do.call(Sys.setenv, as.list(old)))
      Sys.setenv(R_LIBS = paste(.libPaths(), collapse = .Platform$path.sep), MLPKG_R_REPOS = paste(repos, collapse = "\n"))
      target <- c("--rscript", file.path(R.home("bin"), "Rscript"), if (!is_default) c("--r-lib", path.expand(lib[1])))
      if (system2(mlpkg, shQuote(c("install", sub(".* ", "", ours), target))) != 0) {
        stop("mlpkg did not install ", toString(sub(" .*", "", ours)), "; utils::install.packages() passes it by", call. = FALSE)
      }
      if (is_default) .libPaths(c(strsplit(Sys.getenv("R_LIBS_USER"), .Platform$path.sep)[[1]], .libPaths()))
      plain$pkgs <- setdiff(pkgs, sub(" .*", "", ours))
    }
    if (length(ours) == 0 || length(plain$pkgs) > 0) eval(plain, caller)
    invisible()
  }
  mask <- function(...) attach(list(install.packages = install.packages), name = "mlpkg:hook", warn.conflicts = FALSE)
  if ("package:utils" %in% search()) mask() else setHook(packageEvent("utils", "attach"), mask)
})
