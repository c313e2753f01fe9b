\name{install}
\alias{install}
\title{Install the Build that Fits this Machine}
\description{
Installs packages with their native libraries into a library of this R. Each is loaded once in another R process before anything changes. It does not ask before it compiles.
}
\usage{
install(requests, lib = NULL, python = NULL, prefix = NULL,
        build = c("auto", "never", "always"), from = NULL,
        create = FALSE, upgrade = FALSE, dry_run = FALSE, quiet = FALSE,
        host = NULL, gpu = NULL, driver = NULL,
        reinstall = FALSE, no_deps = FALSE)
}
\arguments{
  \item{requests}{Each is \code{NAME[@VERSION][+VARIANT]}, as in \code{"lightgbm@4.6+opencl"}.}
  \item{lib}{An R library, or the folder of an \pkg{renv} project. Where no environment at all is named, it is the first of \code{.libPaths()} if that can be written to, and else the user's library.}
  \item{python}{A Python environment. All that are named get the same build.}
  \item{prefix}{A folder for C and C++ programs.}
  \item{build}{When to compile: where nothing prebuilt fits, never, or always. For an R library alone, \code{"always"} compiles the binding and takes a prebuilt core.}
  \item{from}{Your own checkout or finished build, in place of the pinned source.}
  \item{create}{Whether to make the Python environment if it does not exist.}
  \item{upgrade}{Whether to move to the best build even if the installed one answers the request.}
  \item{dry_run}{Whether only to say what would change.}
  \item{quiet}{Whether to leave out the progress.}
  \item{host}{A host file that describes another machine.}
  \item{gpu}{GPUs in place of the detected ones, as in \code{"sm61"} or \code{"V100"}.}
  \item{driver}{An NVIDIA driver in place of the detected one, as in \code{"535.183"}.}
  \item{reinstall}{Whether to install again what is installed.}
  \item{no_deps}{Whether to install the named packages alone, with no load check.}
}
\value{
Invisibly, a list with the keys of \code{mlpkg install --json}, such as \code{changed} and \code{packages}.
}
\seealso{
\link{mlpkg-package} for the errors that it signals.
}
\examples{
\dontrun{
mlpkg::install("xgboost")
mlpkg::install("lightgbm@4.6+opencl", lib = .libPaths()[1], python = "env")
}
}
