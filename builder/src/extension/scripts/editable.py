"""Has the project in the current directory make its editable wheel, by PEP 660."""

import functools
import importlib
import sys

folder, backend, *backend_path = sys.argv[1:]
sys.path[:1] = backend_path
module, _, inside = backend.partition(":")
hooks = functools.reduce(getattr, filter(None, inside.split(".")), importlib.import_module(module))
hooks.build_editable(folder)
