"""One exception for each of the program's exit codes."""

from __future__ import annotations

from typing import Any


class Error(Exception):
    """A command failed. `status` is its exit code, and `result` the JSON that it printed."""

    def __init__(self, message: str, status: int = 1, result: dict[str, Any] | None = None) -> None:
        super().__init__(message)
        self.status = status
        self.result = result or {}


class UsageError(Error):
    """An argument or a file is not as it must be."""


class NothingFitsError(Error):
    """No build fits the host."""


class NotTrustedError(Error):
    """A signature or a hash is wrong."""


BY_STATUS = {2: UsageError, 3: NothingFitsError, 4: NotTrustedError}
