\name{add_registry}
\alias{add_registry}
\title{Trust a Registry}
\description{
Adds a registry to those that \code{\link{install}} asks, before the built-in catalog.
}
\usage{
add_registry(name, location, root, extends_catalog = FALSE)
}
\arguments{
  \item{name}{Your name for it.}
  \item{location}{A directory, or a URL.}
  \item{root}{The registry's \file{root.json}, from its operator.}
  \item{extends_catalog}{Whether its packages add to the catalog's of the same name, and do not hide them.}
}
\value{
Invisibly, a list with the keys of \code{mlpkg registry add --json}.
}
\examples{
\dontrun{
mlpkg::add_registry("lab", "https://pkgs.example.org", root = "root.json")
}
}
