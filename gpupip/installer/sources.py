"""Runs projects' build backends through pip or uv, keeping watch on the torch that they get.

An isolated build that requires torch takes the newest from the index, and what it compiles then
does not load beside any other. So each build is first tried with torch forbidden. One that turns
out to need it, however indirectly, is announced and run again with the right one.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import NamedTuple, TypeVar

from gpupip import log
from gpupip.compat_matrix.build import variant_of
from gpupip.compat_matrix.packages import TORCH, traits
from gpupip.compat_matrix.python_names import missing
from gpupip.environment.destination import Destination
from gpupip.errors import GpupipError
from gpupip.index_scrapers.links import parse_filename
from gpupip.index_scrapers.torch_index import TorchIndex
from gpupip.installer.toolchain import BuildRules, NeedsTorchError, SourceDescription, Tool
from gpupip.process import ProcessOutput, ToolError
from gpupip.progress import Progress
from gpupip.requirement import Need
from gpupip.text import listing
from gpupip.tracebacks import missing_names

_T = TypeVar("_T")
_FORBIDDEN = f"{TORCH}<0"


class BuildTorch(NamedTuple):
    """The torch that builds must use."""

    versions: Mapping[str, str]
    """Its version and its companions', by name. Empty if no torch is known."""
    staged: Path | None = None
    """Its wheel, where that has been downloaded. The companions' lie beside it."""
    tentative: bool = False
    """Only metadata is wanted, so another torch will do if the indexes lack this one."""
    allowed: bool = True
    """torch may be downloaded for the purpose."""


class Builder:
    """Has pip or uv describe, build or install a package that has no wheel."""

    def __init__(self, tool: Tool, torch: BuildTorch, progress: Progress) -> None:
        self._tool, self._torch, self._progress = tool, torch, progress

    def describe(self, need: Need) -> SourceDescription:
        with self._progress.task(f"preparing the metadata of {need.name or need}"):
            return self._guarded([need], lambda rules: self._tool.describe(need, rules))

    def wheel(self, need: Need, *, links_torch: bool) -> Path:
        """Build an sdist, and return the wheel."""
        folder = self._tool.new_path()
        with self._progress.task(f"building {need.name}"):
            self._guarded(
                [need], lambda rules: self._tool.build_wheel(need, folder, rules), fresh=links_torch
            )
        for path in folder.glob("*.whl"):
            if (parts := parse_filename(path.name)) and parts.name == need.name:
                return path
        raise GpupipError(f"building {need.name} made no wheel of that name")

    def install(
        self, needs: Sequence[Need], into: Destination, *, links_torch: bool
    ) -> ProcessOutput:
        with self._progress.task(f"building and installing {listing(n.name for n in needs)}"):
            return self._guarded(
                needs,
                lambda rules: self._tool.install_sources(needs, into, rules),
                fresh=links_torch,
            )

    def _guarded(
        self, needs: Sequence[Need], step: Callable[[BuildRules], _T], *, fresh: bool = False
    ) -> _T:
        if self._tool.toolchain.isolated_builds:
            step = partial(self._with_tools_of_its_day, needs, step)
        if not self._tool.toolchain.isolated_builds or any(each.name == TORCH for each in needs):
            return step(BuildRules(fresh=True))
        try:
            return step(BuildRules((_FORBIDDEN,), fresh=fresh))
        except ToolError as error:
            if _FORBIDDEN not in error.output:
                raise
        if not self._torch.allowed:
            raise NeedsTorchError(
                f"{needs[0].name or needs[0]} has no wheel, and states its requirements only with "
                "torch installed, which is a download of gigabytes",
                hint="GPUPIP_YES=1 allows that; --no-build-isolation uses the environment's torch; "
                "--only-binary :all: takes only releases that have a wheel",
            )
        version = self._torch.versions.get(TORCH)
        self._announce(needs, version)
        try:
            return step(BuildRules(self._pins(), self._links(), fresh=True))
        except ToolError as error:
            if not (self._torch.tentative and f"{TORCH}==={version}" in error.output):
                error.hint = "with --no-build-isolation it is built against the environment's torch"
                raise
        self._announce(needs, None)
        return step(BuildRules(fresh=True))

    def _with_tools_of_its_day(
        self, needs: Sequence[Need], step: Callable[[BuildRules], _T], rules: BuildRules
    ) -> _T:
        """An old setup.py may use what the newest setuptools has removed, such as pkg_resources."""
        while True:
            try:
                return step(rules)
            except ToolError as error:
                removals = filter(None, (missing(e.name, {}) for e in missing_names(error.output)))
                removal = next((e for e in removals if not traits(e.project).in_stack), None)
                if removal is None or removal.bound in rules.constraints:
                    raise
            rules = rules._replace(constraints=(*rules.constraints, removal.bound))
            log.debug("building %s with %s, for %s", needs[0], removal.bound, removal.name)

    def _announce(self, needs: Sequence[Need], version: str | None) -> None:
        what = listing((each.name or each for each in needs), "or")
        which = f"torch {version}" if version else "a torch of its own choice"
        purpose = "to state its metadata" if self._torch.tentative else "to build"
        self._tool.toolchain.warn(
            f"{what} needs torch {purpose}, so an isolated environment for that gets {which}"
        )

    def _pins(self) -> tuple[str, ...]:
        pins = {name: f"{name}==={version}" for name, version in self._torch.versions.items()}
        if self._torch.staged:  # a version alone does not tell one build from another
            pins[TORCH] = f"{TORCH} @ {self._torch.staged.as_uri()}"
        return tuple(pins.values())

    def _links(self) -> tuple[str, ...]:
        staged = (self._torch.staged.parent.as_uri(),) if self._torch.staged else ()
        index = TorchIndex(self._tool.settings.torch_index_url)
        pages = (
            index.page(f"nightly/{channel}" if ".dev" in version else channel, name)
            for name, version in self._torch.versions.items()
            if (channel := variant_of(version.partition("+")[2])) and index.root
        )
        return staged or tuple(pages)
