"""Loads its kernels, which an import of its own passes over with a warning."""

import pathlib

import torch
import xformers

for library in pathlib.Path(xformers.__file__).parent.glob("_C.so"):
    torch.ops.load_library(str(library))
