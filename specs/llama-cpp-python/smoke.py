"""Starts llama.cpp, which looks for its devices. mlpkg sets ON_GPU."""

import llama_cpp

ON_GPU: bool

llama_cpp.llama_backend_init()
assert llama_cpp.llama_print_system_info()
if ON_GPU:  # noqa: F821
    assert llama_cpp.llama_supports_gpu_offload()
