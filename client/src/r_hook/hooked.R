# Says where a new session finds install.packages(), and where it looks for its profile.
# --no-init-file empties the variable before .Renviron is read, so mlpkg passes its value apart.
named <- Sys.getenv(c("R_PROFILE_USER", "MLPKG_PROFILE_USER"))
facts <- c(
  installer = utils::find("install.packages")[1],
  home = path.expand("~"),
  profile = path.expand(if (nzchar(named[[1]])) named[[1]] else named[[2]])
)
lines <- paste(names(facts), facts, sep = "\t")
if (.Platform$OS.type == "windows") lines <- enc2utf8(lines)
writeLines(lines, Sys.getenv("MLPKG_OUTPUT"), useBytes = TRUE)
