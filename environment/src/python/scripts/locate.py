"""Prints the file that `import` would load for each module named, without loading it.

Every install waits for this, so it imports nothing. Each line has a module and the hex of its path in UTF-8.
"""

import sys

# Leave out the working folder, which is a scratch one.
sys.path = [folder for folder in sys.path if folder]


def main() -> None:
    for name in sys.argv[1:]:
        specs = (finder.find_spec(name, None) for finder in sys.meta_path if hasattr(finder, "find_spec"))
        spec = next(filter(None, specs), None)
        if spec and spec.has_location and spec.origin:
            print("\nfound", name, spec.origin.encode("utf-8", "replace").hex())


if __name__ == "__main__":
    main()
