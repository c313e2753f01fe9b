# Results are long lists, so they print as a few lines.

build_of <- function(choice) paste0(choice$name, " ", paste(c(choice$version, choice$variant), collapse = "+"))

describe_package <- function(package, dry_run) {
  verb <- if (package$already_installed) "Already installed:" else if (dry_run) "Would install" else "Installed"
  c(paste(verb, build_of(package), "in", package$environment), sprintf("To use the GPU: %s", package$use_gpu))
}

print.mlpkg_outcome <- function(x, ...) {
  writeLines(as.character(unlist(lapply(x$packages, describe_package, x$dry_run))))
  invisible(x)
}

print.mlpkg_resolution <- function(x, ...) {
  selected <- x$selected
  writeLines(c(
    build_of(selected),
    if (identical(selected$action, "build")) "  it is built from source",
    sprintf("  needs NVIDIA driver %s or newer", selected$oldest_driver),
    sprintf("  %s", selected$passed_over),
    if (length(selected$tools) > 0) paste("  needs these tools:", paste(selected$tools, collapse = "; ")),
    if (length(x$rejected) > 0) "  $rejected says why each other build lost"
  ))
  invisible(x)
}
