\name{uninstall}
\alias{uninstall}
\title{Remove Packages that mlpkg Installed}
\description{
Removes packages with their native libraries. The R packages that they needed stay.
}
\usage{
uninstall(names, lib = NULL, python = NULL, prefix = NULL)
}
\arguments{
  \item{names}{The packages.}
  \item{lib}{An R library, or the folder of an \pkg{renv} project. The default is the first of \code{.libPaths()} that has the package.}
  \item{python}{A Python environment to remove them from. R is then left alone, unless \code{lib} is given.}
  \item{prefix}{A folder for C and C++ programs to remove them from, likewise.}
}
\value{
Invisibly, a list whose \code{removed} names what went.
}
\seealso{
\link{mlpkg-package} for the errors that it signals.
}
\examples{
\dontrun{
mlpkg::uninstall("xgboost")
}
}
