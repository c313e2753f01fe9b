\name{paths}
\alias{paths}
\title{Headers, Libraries and Flags of an Installed Package}
\description{
Says where a package's headers and libraries lie, for code that is compiled against them.
}
\usage{
paths(name, lib = NULL, python = NULL, prefix = NULL, debug = FALSE)
}
\arguments{
  \item{name}{A package that mlpkg installed.}
  \item{lib}{An R library, or the folder of an \pkg{renv} project. The default is the first of \code{.libPaths()} that has the package.}
  \item{python}{A Python environment to look in, in place of a library.}
  \item{prefix}{A folder for C and C++ programs to look in, in place of a library.}
  \item{debug}{Whether to answer for the debug build.}
}
\value{
A list with the keys of \code{mlpkg paths --json}, such as \code{include_dirs}, \code{library_dirs}, \code{cflags} and \code{libs}.
}
\seealso{
\link{mlpkg-package} for the errors that it signals.
}
\examples{
\dontrun{
flags <- mlpkg::paths("xgboost")
Sys.setenv(PKG_LIBS = paste(shQuote(flags$libs), collapse = " "))
}
}
