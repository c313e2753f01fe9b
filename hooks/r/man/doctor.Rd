\name{doctor}
\alias{doctor}
\title{Name What Keeps Native Code from Loading}
\description{
Examines libraries without running them, whoever installed them, and prints each fault with its fix. With no argument it examines all of \code{.libPaths()}.
}
\usage{
doctor(path = NULL, lib = NULL, python = NULL, prefix = NULL)
}
\arguments{
  \item{path}{A library, program, folder, jar or \file{pom.xml}.}
  \item{lib}{R libraries, as this R would load from them.}
  \item{python}{A Python environment.}
  \item{prefix}{A folder for C and C++ programs.}
}
\value{
Invisibly, a list of faults, each with the keys of \code{mlpkg doctor --json}, such as \code{kind}, \code{file} and \code{fix}. A fault is no error.
}
\examples{
\dontrun{
mlpkg::doctor()
}
}
