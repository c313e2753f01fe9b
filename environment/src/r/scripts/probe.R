# Writes what mlpkg needs to know of this R, one "key<TAB>value" to a line.
makeconf <- file.path(R.home("etc"), .Platform$r_arch, "Makeconf")
compiler <- if (file.exists(makeconf)) grep("^CXX *=", readLines(makeconf), value = TRUE)
facts <- list(
  version = paste(R.version$major, R.version$minor, sep = "."),
  platform = R.version$platform,
  sub_architecture = .Platform$r_arch,
  home = R.home(),
  library = .libPaths(),
  user_library = path.expand(strsplit(Sys.getenv("R_LIBS_USER"), .Platform$path.sep, fixed = TRUE)[[1]]),
  project = Sys.getenv("RENV_PROJECT"),
  loader_path = Sys.getenv("LD_LIBRARY_PATH"),
  compiler = sub("^CXX *= *([^ ]*).*", "\\1", compiler),
  make = Sys.which("make")
)
lines <- paste(rep(names(facts), lengths(facts)), unlist(facts), sep = "\t")
if (.Platform$OS.type == "windows") lines <- enc2utf8(lines)
writeLines(lines, Sys.getenv("MLPKG_OUTPUT"), useBytes = TRUE)
