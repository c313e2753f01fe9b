"""Makes pip stop once it has downloaded a source archive, before it unpacks it or runs anything in it."""

import os
import shutil
import sys
from typing import Any, Tuple


def take_archive(event: str, arguments: Tuple[Any, ...]) -> None:
    name = os.environ.get("MLPKG_ARCHIVE_NAME")
    if name and event == "open" and arguments[1] == "r" and os.path.basename(str(arguments[0])) == name:
        del os.environ["MLPKG_ARCHIVE_NAME"]
        shutil.copyfile(arguments[0], os.environ["MLPKG_ARCHIVE_COPY"])
        os._exit(0)


sys.addaudithook(take_archive)
