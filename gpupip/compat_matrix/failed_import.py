"""An import that was tried in an environment, and did not succeed."""

from __future__ import annotations

import enum
from collections.abc import Mapping
from dataclasses import dataclass, field

from packaging.version import Version


class Role(enum.IntEnum):
    """What a module is to the project that was asked for. A higher value matters more."""

    OPTIONAL = 0
    """Another script's module, or a package that only came along."""
    SCRIPT = 1
    """The module of the console script that has the project's name."""
    PACKAGE = 2
    """The project's own module, or the part that a requested extra names."""


@dataclass(frozen=True)
class FailedImport:
    """What the traceback showed, in terms of projects."""

    package: str
    """The project that was tried."""
    module: str
    role: Role
    error: str
    """The first line of the exception at the root."""
    said: str
    """All that the chain of exceptions says, without the frames."""
    user: str
    """The project whose code was being imported at the time."""
    provider: str = ""
    """The other project that lacks the name or raised the error, if any does."""
    missing: str = ""
    """The dotted name of the module or attribute that was not there."""
    timed_out: bool = False
    versions: Mapping[str, Version] = field(default_factory=dict, hash=False)
    """Of all that was installed."""
