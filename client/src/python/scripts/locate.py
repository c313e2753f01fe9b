"""Prints the file that `import` would load for each module named, without loading it."""

import sys

# Leave out the working folder, which is a scratch one.
sys.path = [folder for folder in sys.path if folder]


def main() -> None:
    import importlib.util
    import json

    specs = {name: importlib.util.find_spec(name) for name in sys.argv[1:]}
    print(json.dumps({name: spec.origin for name, spec in specs.items() if spec and spec.has_location}))


if __name__ == "__main__":
    main()
