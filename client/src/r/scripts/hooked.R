# Says where a new session finds install.packages(), and which profile it was told to read.
facts <- c(installer = utils::find("install.packages")[1], profile = path.expand(Sys.getenv("R_PROFILE_USER")))
writeLines(paste(names(facts), facts, sep = "\t"), Sys.getenv("MLPKG_OUTPUT"), useBytes = TRUE)
