local({
  mlpkg <- @MLPKG@
  install.packages <- function(pkgs, lib, repos = getOption("repos"), ...) {
    plain <- match.call()
    # R's own, or renv's in its project.
    plain[[1]] <- get("install.packages", pos = match("mlpkg:hook", search(), 1) + 1)
    caller <- parent.frame()
    if (missing(pkgs) || "contriburl" %in% names(plain)) return(invisible(eval(plain, caller)))
    plain$pkgs <- pkgs
    if (!missing(lib)) plain["lib"] <- list(lib)
    if (!missing(repos)) plain["repos"] <- list(repos)
    if (is.null(repos)) return(invisible(eval(plain, caller)))
    if (!file.exists(mlpkg)) mlpkg <- Sys.which("mlpkg")
    if (!nzchar(mlpkg)) stop("mlpkg is gone; take its block out of your .Rprofile", call. = FALSE)
    names <- grep("^[[:alpha:]][[:alnum:].]*$", pkgs, value = TRUE)
    known <- if (length(names) > 0) suppressWarnings(system2(mlpkg, c("__r-packages", names), stdout = TRUE))
    if (!is.null(attr(known, "status"))) stop("mlpkg cannot read its indexes", call. = FALSE)
    ours <- sub(" .*", "", known)
    # In an R that mlpkg started, a profile that installs would start mlpkg again.
    if (length(ours) > 0 && !nzchar(Sys.getenv("MLPKG_R_DEPTH"))) {
      if (missing(lib) || is.null(lib)) lib <- .libPaths()[1]
      is_default <- file.access(lib[1], 2) != 0 && identical(lib, .libPaths()[1])
      old <- Sys.getenv(c("R_LIBS", "MLPKG_R_REPOS"))
      on.exit(do.call(Sys.setenv, as.list(old)))
      Sys.setenv(R_LIBS = paste(.libPaths(), collapse = .Platform$path.sep), MLPKG_R_REPOS = paste(repos, collapse = "\n"))
      flags <- c("--rscript", file.path(R.home("bin"), "Rscript"), if (!is_default) c("--r-lib", path.expand(lib[1])))
      if (isTRUE(plain$quiet)) flags <- c(flags, "--quiet")
      if (system2(mlpkg, shQuote(c("install", sub(".* ", "", known), flags))) != 0) {
        stop("mlpkg did not install ", toString(ours), ", so nothing was installed; utils::install.packages() goes without mlpkg", call. = FALSE)
      }
      if (is_default) .libPaths(c(strsplit(Sys.getenv("R_LIBS_USER"), .Platform$path.sep)[[1]], .libPaths()))
      for (name in intersect(ours, loadedNamespaces())) message(name, " is loaded; restart R to use a new build")
    }
    plain$pkgs <- pkgs[!pkgs %in% ours]
    if (length(ours) == 0 || length(plain$pkgs) > 0) eval(plain, caller)
    invisible()
  }
  mask <- function(...) {
    if ("mlpkg:hook" %in% search()) detach("mlpkg:hook")
    attach(list(install.packages = install.packages), name = "mlpkg:hook", warn.conflicts = FALSE)
  }
  # R attaches its default packages after the profile, and so after renv has put its own function first.
  for (name in union("utils", getOption("defaultPackages"))) setHook(packageEvent(name, "attach"), mask)
  if ("package:utils" %in% search()) mask()
})
