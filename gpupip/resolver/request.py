"""The resolver's input: the user's requirements, constraints and options."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

from gpupip.compat_matrix.failed_import import FailedImport
from gpupip.compat_matrix.findings import Finding
from gpupip.requirement import Need


@dataclass(frozen=True)
class Request:
    """Requirements and selection options. Those named after pip's mean the same."""

    needs: tuple[Need, ...]
    constraints: tuple[Need, ...] = ()
    overrides: tuple[Need, ...] = ()
    """Each replaces every requirement and constraint on its project."""
    preferences: tuple[Need, ...] = ()
    """Releases that meet these come first. After them come the nearest, not the newest."""
    following: tuple[str, ...] = ()
    """The companions that an interrupted install left on the torch before this one."""
    failed_imports: tuple[FailedImport, ...] = ()
    """What has been seen to fail in the environment."""
    added: frozenset[str] = frozenset()
    """What the attempt before added for a package's sake, and has to go on fitting."""
    on_trial: frozenset[str] = frozenset()
    """What it held back in the hope of mending an import. Each is chosen as with ``--upgrade``."""
    allow: frozenset[str] = frozenset()
    """The codes of findings to waive."""
    rejects: Callable[[Finding], bool] | None = None
    """Tells the lesser findings that rule a set of the stack out all the same."""
    upgrade: bool = False
    eager: bool = False
    """``--upgrade-strategy eager``."""
    force_reinstall: bool = False
    pre: bool = False
    """``--pre``, or ``--all-releases :all:``."""
    all_releases: frozenset[str] = frozenset()
    only_final: frozenset[str] = frozenset()
    no_deps: bool = False
    only_binary: frozenset[str] = frozenset()
    """Normalised names, or ``:all:``. A name here outranks ``:all:`` in ``no_binary``."""
    no_binary: frozenset[str] = frozenset()
    prefer_binary: bool = False
    require_hashes: bool = False
    ignore_requires_python: bool = False
    uploaded_prior_to: str = ""
    """An ISO 8601 time in UTC."""
    cuda_major: tuple[int, Finding] | None = None
    """The only CUDA that torch may have, with the clash that has shown it."""
    makes_findable: bool = True
    """gpupip itself installs the plan, and so can show a package where its libraries are."""
    lasting: bool = False
    """The plan goes into a file, where a stopgap for an outage would become the lasting choice."""
    closure: bool = True
    """Resolve every dependency. If false, what only the GPU stack needs is checked to exist
    but not followed, so that no wheel has to be read for it."""

    def allows_prereleases(self, name: str) -> bool | None:
        """What the options say of one project, in pip's order; None leaves it to PEP 440."""
        if name in self.all_releases or name in self.only_final:
            return name in self.all_releases
        if self.pre:
            return True
        return False if ":all:" in self.only_final else None
