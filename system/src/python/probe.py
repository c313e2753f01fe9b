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


def install_paths() -> "dict[str, str]":
    """Before 3.10, Debian and Ubuntu patch where Python looks and where pip installs, and leave sysconfig as it is."""
    paths = sysconfig.get_paths()
    first = site.getsitepackages()[0]
    if not is_read(paths["platlib"]) and os.path.basename(first) == "dist-packages":
        prefix = os.path.normpath(os.path.join(first, "..", "..", ".."))
        paths.update(platlib=first, purelib=first, data=prefix, scripts=os.path.join(prefix, "bin"))
    return paths


def is_read(folder: str) -> bool:
    read = [*site.getsitepackages(), *sys.path]
    return os.path.normcase(os.path.realpath(folder)) in (os.path.normcase(os.path.realpath(one)) for one in read)


def user_site(is_venv: bool) -> "str | None":
    """As without -I. A venv has one only if it also has its base Python's packages."""
    is_isolated = is_venv and sys.base_prefix not in site.PREFIXES
    return None if is_isolated or os.environ.get("PYTHONNOUSERSITE") else os.path.realpath(site.getusersitepackages())


def main() -> None:
    paths = install_paths()
    is_venv = sys.prefix != sys.base_prefix
    prefix = os.path.realpath(paths["data"])
    is_marked = os.path.exists(os.path.join(paths["stdlib"], "EXTERNALLY-MANAGED"))
    sites = [paths["platlib"], paths["purelib"], *site.getsitepackages()]
    report = {
        "executable": sys.executable,
        "version": ".".join(map(str, sys.version_info[:3])),
        "unusual_abi": unusual_abi(),
        "markers": markers(),
        "prefix": prefix,
        "scripts": os.path.realpath(paths["scripts"]),
        "sites": list(dict.fromkeys(map(os.path.realpath, sites))),
        "user_site": user_site(is_venv),
        "own_prefix": os.path.realpath(sys.prefix),
        # Older systems have no mark, and their own packages under /usr.
        "externally_managed": not is_venv and (is_marked or prefix in ("/usr", "/")),
        "reads_site": is_read(paths["platlib"]),
        "has_ensurepip": importlib.util.find_spec("ensurepip") is not None,
        "base_pips": base_pips(),
        "bundled_pips": bundled_pips(),
    }
    print(json.dumps(report), flush=True)
    # Most commands wait for this, and tearing the modules down takes a fifth of its time.
    os._exit(0)


if __name__ == "__main__":
    main()
