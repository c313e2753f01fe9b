\name{mlpkg-package}
\alias{mlpkg-package}
\alias{mlpkg}
\docType{package}
\title{Install the Build of a Machine Learning Library that Fits this Machine}
\description{
\code{\link{install}}, \code{\link{resolve}}, \code{\link{paths}} and \code{\link{uninstall}} call the \command{mlpkg}
program for the running R. The program is the one in the option \code{mlpkg.program}, in the environment variable
\env{MLPKG_PROGRAM}, in this package if it is a release file, or on the \env{PATH}.
}
\section{Errors}{
Every error has the class \code{mlpkg_error}, and one of these:
\describe{
  \item{\code{mlpkg_nothing_fits}}{No build runs on this machine and in this R.}
  \item{\code{mlpkg_not_trusted}}{A hash or a signature is wrong.}
  \item{\code{mlpkg_usage}}{An argument or a request is not valid.}
  \item{\code{mlpkg_interrupted}}{The program was stopped.}
  \item{\code{mlpkg_not_found}}{The program is not installed.}
  \item{\code{mlpkg_failed}}{Anything else.}
}
Its \code{status} is the program's exit code, and its \code{result} has the keys of \code{--json}.
}
\examples{
tryCatch(mlpkg::resolve(NA), mlpkg_usage = conditionMessage)
}
