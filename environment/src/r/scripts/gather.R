# Finds all that a package needs in the R of version MLPKG_VERSION. Each comes as source from R's repositories, or else,
# where that is this very R, as it is installed here. Answers "file" or "folder" with each path.
suits <- function(db) {
  is_for_version <- function(depends) all(vapply(grep("^R[ (]", split_needs(depends), value = TRUE), allows, NA, input("MLPKG_VERSION")))
  db[vapply(db[, "Depends"], is_for_version, NA), , drop = FALSE]
}
offered <- suppressWarnings(utils::available.packages(repos = repositories(), type = "source", filters = list(suits, "duplicates")))
installed <- utils::installed.packages(noCache = TRUE)
done <- c("R", rownames(installed)[installed[, "Priority"] %in% "base"])
queue <- name_of(needs)
found <- character()
while (length(queue <- setdiff(queue, done)) > 0) {
  name <- queue[1]
  done <- c(done, name)
  if (name %in% rownames(offered)) {
    found <- c(found, file = utils::download.packages(name, input("MLPKG_DESTINATION"), offered, type = "source", quiet = TRUE)[1, 2])
    queue <- c(queue, name_of(split_needs(offered[name, kinds])))
  } else if (name %in% rownames(installed) && nzchar(Sys.getenv("MLPKG_IS_THIS_R"))) {
    found <- c(found, folder = file.path(installed[name, "LibPath"], name))
    queue <- c(queue, name_of(split_needs(installed[name, kinds[1:2]])))
  } else if (!name %in% rownames(installed)[installed[, "Priority"] %in% "recommended"]) {
    fail("R's repositories have no ", name, " for R ", input("MLPKG_VERSION"))
  }
}
answer(names(found), found)
