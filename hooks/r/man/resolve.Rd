\name{resolve}
\alias{resolve}
\title{Show which Build Would Be Installed}
\description{
Chooses a build for this R, and says why the others lost. It changes nothing.
}
\usage{
resolve(request, build = c("auto", "never", "always"), host = NULL,
        gpu = NULL, driver = NULL)
}
\arguments{
  \item{request}{\code{NAME[@VERSION][+VARIANT]}.}
  \item{build}{When to compile: where nothing prebuilt fits, never, or always. For an R library alone, \code{"always"} compiles the binding and takes a prebuilt core.}
  \item{host}{A host file that describes another machine.}
  \item{gpu}{GPUs in place of the detected ones, as in \code{"sm61"}.}
  \item{driver}{An NVIDIA driver in place of the detected one, as in \code{"535.183"}.}
}
\value{
A list with the keys of \code{mlpkg resolve --json}, such as \code{selected} and \code{rejected}. Where nothing fits, that list is the \code{result} of the error.
}
\seealso{
\link{mlpkg-package} for the errors that it signals.
}
\examples{
\dontrun{
mlpkg::resolve("xgboost", gpu = "sm86")$selected$variant
}
}
