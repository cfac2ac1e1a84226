"""Whose Python source the judge wants read."""

from __future__ import annotations

import enum
from collections.abc import Iterator, Mapping

from gpupip.compat_matrix.build import Build
from gpupip.compat_matrix.matrix import Matrix
from gpupip.compat_matrix.packages import TORCH, is_support
from gpupip.compat_matrix.python_code import Reach
from gpupip.compat_matrix.removals import libraries, library_of
from gpupip.requirement import line_name


class Interest(enum.IntEnum):
    """How much reading a package's source is worth."""

    NONE = 0
    SLIGHT = 1
    """It builds only on general libraries such as NumPy, which large projects keep up with."""
    FULL = 2


def interest_in(build: Build, *, named: bool) -> Interest:
    if build.name == TORCH or is_support(build.name):
        return Interest.NONE
    if named or build.contents.torch_abi:
        return Interest.FULL
    required = {line_name(line) for line in build.contents.requires or () if "extra" not in line}
    entries = [libraries()[name] for name in map(library_of, required) if name in libraries()]
    if any(not entry.get("general") for entry in entries):
        return Interest.FULL
    is_sdist = bool(build.filename) and not build.filename.endswith(".whl")
    return Interest.SLIGHT if entries or is_sdist else Interest.NONE


def unscanned_uses(
    builds: Mapping[str, Build], matrix: Matrix
) -> Iterator[tuple[Build, dict[str, bool]]]:
    """Each library that is newer than the matrix, with the names that the set uses of it.

    True marks a name that is used at import.
    """
    for name, build in builds.items():
        entry = libraries().get(library_of(name))
        if entry is None:
            continue
        uses: dict[str, bool] = {}
        for other in builds.values():
            for use in other.python.uses if other.python else ():
                if use.name.partition(".")[0] in entry["modules"]:
                    uses[use.name] = uses.get(use.name, False) or use.reach >= Reach.SCRIPT
        if uses and matrix.history(library_of(name)).ends_before(build.version):
            yield build, uses
