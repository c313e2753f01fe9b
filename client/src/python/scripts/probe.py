"""Prints what mlpkg must know about the interpreter that runs this file."""

import glob
import importlib.util
import json
import os
import platform
import site
import sys
import sysconfig


def markers() -> "dict[str, str]":
    implementation = sys.implementation
    return {
        "implementation_name": implementation.name,
        "implementation_version": ".".join(map(str, implementation.version[:3])),
        "os_name": os.name,
        "platform_machine": platform.machine(),
        "platform_python_implementation": platform.python_implementation(),
        "platform_release": platform.release(),
        "platform_system": platform.system(),
        "platform_version": platform.version(),
        "python_full_version": platform.python_version().rstrip("+"),
        "python_version": ".".join(platform.python_version_tuple()[:2]),
        "sys_platform": sys.platform,
    }


def unusual_abi() -> "str | None":
    if sys.implementation.name != "cpython":
        return "_".join(str(sysconfig.get_config_var("SOABI")).split("-")[:2])
    if sysconfig.get_config_var("Py_GIL_DISABLED"):
        return "cp{}{}t".format(*sys.version_info[:2])
    return None


def bundled_pips() -> "list[str]":
    folders = [os.path.join(sysconfig.get_path("stdlib"), "ensurepip", "_bundled")]
    folders.append(sysconfig.get_config_var("WHEEL_PKG_DIR") or folders[0])
    return [wheel for folder in folders for wheel in glob.glob(os.path.join(glob.escape(folder), "pip-*.whl"))]


def base_pips() -> "list[str]":
    """The metadata folders of pip in the Python that this one was made from."""
    site_packages = sysconfig.get_path("purelib", vars={"base": sys.base_prefix})
    return glob.glob(os.path.join(glob.escape(site_packages), "pip-*.dist-info"))


def main() -> None:
    paths = sysconfig.get_paths()
    is_venv = sys.prefix != sys.base_prefix
    marker = os.path.join(paths["stdlib"], "EXTERNALLY-MANAGED")
    sites = [paths["platlib"], paths["purelib"], *site.getsitepackages()]
    report = {
        "executable": sys.executable,
        "version": ".".join(map(str, sys.version_info[:3])),
        "unusual_abi": unusual_abi(),
        "markers": markers(),
        "prefix": os.path.realpath(paths["data"]),
        "scripts": os.path.realpath(paths["scripts"]),
        "sites": list(dict.fromkeys(map(os.path.realpath, sites))),
        "externally_managed": not is_venv and os.path.exists(marker),
        "has_ensurepip": importlib.util.find_spec("ensurepip") is not None,
        "base_pips": base_pips(),
        "bundled_pips": bundled_pips(),
    }
    print(json.dumps(report))


if __name__ == "__main__":
    main()
