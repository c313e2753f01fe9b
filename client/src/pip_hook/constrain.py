"""The code of mlpkg-hook.pth. It adds mlpkg's constraints to the user's own in each `pip install` of this Python."""

import os
import sys

# It counts from the prefix, so that the environment can move.
CONSTRAINTS = os.path.join(sys.prefix, "@CONSTRAINTS@")


def constrain() -> None:
    command = sys.modules["pip._internal.cli.base_command"].Command
    parse = command.parse_args

    def parse_args(self: object, args: "list[str]") -> object:
        return parse(self, ["--constraint", CONSTRAINTS, *args])

    command.parse_args = parse_args


class Watcher:
    def find_spec(self, name: str, path: object = None, target: object = None) -> None:
        if name == "pip._internal.commands.install" and os.path.exists(CONSTRAINTS):
            try:
                __import__("pip._internal.cli.base_command")
                constrain()
            except (ImportError, AttributeError):
                print("WARNING: mlpkg's hook does not know this pip; upgrade mlpkg", file=sys.stderr)


# A venv reads its .pth files twice.
if "MLPKG_NO_HOOK" not in os.environ and not any(type(one).__module__ == "mlpkg_hook" for one in sys.meta_path):
    sys.meta_path.insert(0, Watcher())
