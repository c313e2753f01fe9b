"""Added by mlpkg. It loads the libraries of NVIDIA's wheels just before a package that needs them is imported.

Every start of Python runs this, so until then it imports nothing more.
"""

import os
import sys


class Preloader:
    """A finder that finds nothing, and only watches."""

    def __init__(self, modules: "list[str]", libraries: "list[str]") -> None:
        self.modules = modules
        self.libraries = libraries

    def find_spec(self, name: str, path: object = None, target: object = None) -> None:
        if name in self.modules:
            self.modules = []
            # One may need another that comes later.
            load(load(self.libraries))


def load(libraries: "list[str]") -> "list[str]":
    """Each is a pattern. Returns those that fail.

    The package says so in its own words, if it comes to need one.
    """
    import ctypes
    import glob

    wheels = os.path.join(glob.escape(os.path.dirname(__file__)), "nvidia")
    failed = []
    for library in libraries:
        for path in sorted(glob.glob(os.path.join(wheels, library)))[:1]:
            try:
                ctypes.CDLL(path)
            except OSError:
                failed.append(library)
    return failed


def before_import(modules: "list[str]", libraries: "list[str]") -> None:
    sys.meta_path.insert(0, Preloader(modules, libraries))
