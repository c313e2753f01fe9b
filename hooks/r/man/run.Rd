\name{run}
\alias{run}
\title{Run Any Command of the Program}
\description{
Runs a command that has no function here, and prints what it says.
}
\usage{
run(...)
}
\arguments{
  \item{...}{The words of the command.}
}
\value{
Invisibly, the lines of its output.
}
\examples{
\dontrun{
mlpkg::run("info", "xgboost")
}
}
