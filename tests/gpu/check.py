"""Holds mlpkg against a real GPU: `python3 tests/gpu/check.py PATH_OF_MLPKG`. It needs nvcc and nvidia-smi.

One kernel is compiled for each target that nvcc knows, as machine code and as PTX. The resolver must accept exactly
the builds whose kernel then runs, and an install must run it too.
"""

import json
import os
import subprocess
import sys
import tempfile
import zipfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

MLPKG = str(Path(sys.argv[1]).resolve())
KERNEL = """
__global__ void answer(int *out) { *out = 42; }
extern "C" int run() {
    int *on_gpu, result = 0;
    cudaMalloc(&on_gpu, sizeof result);
    answer<<<1, 1>>>(on_gpu);
    if (cudaError_t error = cudaGetLastError()) return -error;
    cudaMemcpy(&result, on_gpu, sizeof result, cudaMemcpyDeviceToHost);
    return result;
}
"""
MODULE = "import ctypes, os\nrun = ctypes.CDLL(os.path.join(os.path.dirname(__file__), 'libkernel.so')).run\n"
NO_KERNEL_IMAGE = -209


def output(*words, **environment):
    return subprocess.run(
        words, check=True, stdout=subprocess.PIPE, text=True, env={**os.environ, **environment}
    ).stdout


def mlpkg(*words):
    return json.loads(subprocess.run([MLPKG, *words, "--json", "-q"], capture_output=True, text=True).stdout)


def check_host():
    listing = output("nvidia-smi", "--query-gpu=name,compute_cap,uuid,driver_version", "--format=csv,noheader")
    rows = [line.split(", ") for line in listing.splitlines()]
    gpus = [{"name": name, "sm": sm.replace(".", ""), "uuid": uuid} for name, sm, uuid, _ in rows]
    host = mlpkg("host")
    assert (host["gpus"], host["driver"]) == (gpus, rows[0][3]), host
    for visible, count in [("", 0), ("0", 1), (gpus[0]["uuid"][:12], 1), ("-1,0", 0)]:
        assert len(json.loads(output(MLPKG, "host", "--json", CUDA_VISIBLE_DEVICES=visible))["gpus"]) == count, visible
    print(f"host: {gpus[0]['name']}, sm_{gpus[0]['sm']}, driver {host['driver']}, CUDA {host['cuda']}")


def build(code):
    name = "k" + code.replace("_", "")
    Path(name).mkdir()
    Path(name, "__init__.py").write_text(MODULE)
    gencode = f"-gencode=arch=compute_{code.split('_')[1]},code={code}"
    output("nvcc", "-shared", "-Xcompiler=-fPIC", gencode, "kernel.cu", "-o", f"{name}/libkernel.so")
    with zipfile.ZipFile(f"{name}-1-py3-none-any.whl", "w") as wheel:
        for file in Path(name).iterdir():
            wheel.write(file)
        wheel.writestr(f"{name}-1.dist-info/METADATA", f"Metadata-Version: 2.1\nName: {name}\nVersion: 1\n")
    Path(name, "smoke.py").write_text(f"import {name}\nassert ON_GPU and {name}.run() == 42\n")
    spec = f"format = 1\nname = '{name}'\nsummary = ''\nlicence = ''\n[python]\nimports = []\nsmoke-test = 'smoke.py'\n"
    Path(name, "spec.toml").write_text(spec)
    return name


def check_kernels():
    numbers = [line.split("_")[1] for line in output("nvcc", "--list-gpu-code").split()]
    special = [f"{number}a" for number in numbers if number in ("90", "100", "120")]
    codes = [f"{kind}_{target}" for target in numbers + special for kind in ("sm", "compute")]
    Path("kernel.cu").write_text(KERNEL)
    mlpkg("registry", "init", "reg", "--keys", "keys")
    mlpkg("registry", "add", "own", "reg", "--root", "reg/root.json")
    output(sys.executable, "-m", "venv", "--without-pip", "env")
    for code, name in zip(codes, list(ThreadPoolExecutor(os.cpu_count()).map(build, codes))):
        mlpkg("registry", "publish", "reg", f"{name}-1-py3-none-any.whl", "--spec", name, "--keys", "keys")
        result = int(output(sys.executable, "-c", f"import {name}; print({name}.run())"))
        selected = mlpkg("resolve", name)["selected"]
        print(f"{code:13} kernel: {result:4}  resolver: {selected['gpus'][0]['runs'] if selected else 'refused'}")
        assert result == (42 if selected else NO_KERNEL_IMAGE)
        faults = [fault["kind"] for fault in mlpkg("doctor", f"{name}/libkernel.so")["faults"]]
        assert faults == ([] if selected else ["no-kernels"]), faults
        if selected:
            assert mlpkg("install", name, "--python", "env")["packages"][0]["load_check"] == "gpu"


with tempfile.TemporaryDirectory() as folder:
    os.chdir(folder)
    os.environ["MLPKG_HOME"] = str(Path("home").resolve())
    check_host()
    check_kernels()
