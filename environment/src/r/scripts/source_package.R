# Lists the versions of MLPKG_PACKAGE that R's repositories have as source. With MLPKG_VERSION, downloads that one.
name <- input("MLPKG_PACKAGE")
wanted <- input("MLPKG_VERSION")
# Some repositories answer R with a built package, unless it keeps its name to itself.
options(HTTPUserAgent = "mlpkg", timeout = max(300, getOption("timeout")))
folders <- utils::contrib.url(repositories(), "source")
rows <- function(versions, folders) {
  cbind(Package = rep(name, length(versions)), Version = versions, File = rep(NA, length(versions)), Repository = folders)
}

# R passes over a server that does not answer, but stops at a directory with no index.
or_nothing <- function(code) tryCatch(suppressWarnings(code), error = function(e) NULL)
current <- function(folder) {
  listed <- utils::available.packages(folder, fields = "Built", filters = list())
  listed <- listed[listed[, "Package"] == name & is.na(listed[, "Built"]), , drop = FALSE]
  rows(listed[, "Version"], listed[, "Repository"])
}
found <- rows(character(), character())
for (folder in folders) found <- rbind(found, or_nothing(current(folder)))

# CRAN lists only the newest version, and keeps the others in an archive.
archived <- function(folder) {
  index <- tempfile()
  utils::download.file(paste0(sub("^file:(//)?", "file://", folder), "/Meta/archive.rds"), index, mode = "wb", quiet = TRUE)
  files <- rownames(readRDS(index)[[name]])
  rows(sub("^.*_(.*)\\.tar\\.gz$", "\\1", files), rep(paste(folder, "Archive", name, sep = "/"), length(files)))
}
if (!any(wanted %in% found[, "Version"])) {
  for (folder in folders) found <- rbind(found, or_nothing(archived(folder)))
}

if (length(wanted) == 0) {
  answer(rep("version", nrow(found)), found[, "Version"])
} else {
  found <- found[match(wanted, found[, "Version"]), , drop = FALSE]
  saved <- utils::download.packages(name, input("MLPKG_DESTINATION"), found, type = "source", quiet = TRUE)
  if (nrow(saved) == 0) fail("R could not download it")
  answer("file", saved[1, 2])
}
