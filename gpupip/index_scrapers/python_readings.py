"""Reads the Python source of a finished set: from the matrix, the cache, or else by ranges."""

from __future__ import annotations

import hashlib
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from functools import partial
from typing import TYPE_CHECKING

from gpupip import log
from gpupip.background import Background
from gpupip.binaries.blobs import OverBudgetError
from gpupip.cache import Cache
from gpupip.compat_matrix.build import Build
from gpupip.compat_matrix.matrix import Matrix
from gpupip.compat_matrix.python_code import PythonReading, decode_python, encode_python
from gpupip.compat_matrix.python_scope import Interest, interest_in, unscanned_uses
from gpupip.compat_matrix.removals import libraries, library_of
from gpupip.errors import GpupipError, UnreachableError
from gpupip.index_scrapers.finder import Finder
from gpupip.index_scrapers.links import Link, parse_filename
from gpupip.index_scrapers.settings import IndexSettings
from gpupip.index_scrapers.wheel_files import WheelFiles
from gpupip.version import __version__

if TYPE_CHECKING:
    from gpupip.binaries.archive import Archive

_BUCKET = "python-v3"
_BUDGETS = {Interest.SLIGHT: 512 << 10, Interest.FULL: 32 << 20}


def _link(build: Build) -> Link | None:
    if not build.url or parse_filename(build.filename) is None:
        return None
    return Link(build.url, build.filename, build.sha256)


def sample_wheel(links: Sequence[Link]) -> Link | None:
    """The wheel that stands for a release's Python source: a pure one, or else one for Linux."""
    wheels = [
        link
        for link in links
        if link.is_wheel and link.yanked is None and link.parts.platform in ("any", "linux_x86_64")
    ]
    return min(wheels, key=lambda link: (link.channel is not None, link.filename), default=None)


@dataclass
class PythonReader:
    """The part of the catalog that reads Python source."""

    matrix: Matrix
    cache: Cache
    finder: Finder
    files: WheelFiles
    background: Background
    settings: IndexSettings

    def fill(self, builds: Mapping[str, Build], named: Collection[str]) -> dict[str, Build]:
        """A source that is too large, or not at hand offline, has no reading."""
        filled, jobs = dict(builds), {}
        for name, build in builds.items():
            interest = interest_in(build, named=name in named)
            if build.python or build.installed or not interest:
                continue
            if reading := self.matrix.python(build):
                filled[name] = replace(build, python=reading)
            elif name not in named and self.matrix.was_up_to_date(build):
                continue  # or each week's releases of what vllm requires would all be read
            elif link := _link(build):
                jobs[name] = ("python", link, interest), partial(self.try_read, link, interest)
                self.background.start(*jobs[name])
        for name, job in jobs.items():
            filled[name] = replace(builds[name], python=self.background.result(*job))
        for build, uses in unscanned_uses(filled, self.matrix):
            if link := _link(build):
                work = partial(self._lacks, link, uses)
                lacks = self.background.result(("lacks", link, frozenset(uses.items())), work)
                reading = replace(build.python or PythonReading(), lacks=lacks)
                filled[build.name] = replace(build, python=reading)
        return filled

    def try_read(self, link: Link, interest: Interest) -> PythonReading | None:
        allowed = self.settings.read_budget
        budget = _BUDGETS[interest] if allowed is None else min(allowed, _BUDGETS[interest])
        try:
            key = self.files.key(link)
            key = key and f"{__version__} {self.matrix.names_stamp} {key}"
            kept = self.cache.load(_BUCKET, key) if key else None
            if isinstance(kept, dict):
                return decode_python(kept)
            if kept and budget <= kept:  # the budget that it was found to exceed
                return None
            try:
                reading = self.read(link, budget)
            except OverBudgetError:
                reading = None
            if key:
                kept = budget if reading is None else encode_python(reading)
                self.cache.store(_BUCKET, key, kept)
            return reading
        except GpupipError as error:
            log.debug("wheel %s: its Python source was not read: %s", link.filename, error.message)
            asked = isinstance(error, UnreachableError) and not self.settings.offline
            matters = asked and interest is Interest.FULL
            return PythonReading(outage=error.message) if matters else None

    def read(
        self, link: Link, budget: int | None = None, matrix: Matrix | None = None
    ) -> PythonReading:
        """Read it afresh, for the removals in *matrix*. Raises GpupipError."""
        from gpupip.binaries.python_package import read_python

        with self._open(link, budget) as archive:
            is_remote = link.is_wheel and not archive.is_local
            name, is_removed = link.parts.name, (matrix or self.matrix).was_removed
            return read_python(archive, name, is_removed, budget if is_remote else None)

    @contextmanager
    def _open(self, link: Link, budget: int | None) -> Iterator[Archive]:
        from gpupip.binaries.sdist import Sdist

        if link.is_wheel:
            with self.files.open(link, "always" if budget is None else "never") as archive:
                yield archive
        else:
            yield Sdist(self.files.fetch(link, budget))

    def _lacks(self, link: Link, uses: Mapping[str, bool]) -> frozenset[str]:
        """Which of the names in *uses* a library that is newer than the matrix has dropped."""
        from gpupip.binaries.python_library import dropped_names

        library, lacks = library_of(link.parts.name), frozenset[str]()
        with suppress(GpupipError):
            digest = hashlib.sha256(repr(sorted(uses.items())).encode()).hexdigest()
            key = self.files.key(link)
            key = key and f"{__version__} lacks {digest} {key}"
            if key and (kept := self.cache.load(_BUCKET, key)) is not None:
                return frozenset(kept)
            tops = libraries()[library]["modules"]
            with self._open(link, _BUDGETS[Interest.FULL]) as archive:
                absent = dropped_names(archive, tops, uses)
            lacks = frozenset(start for name, start in absent.items() if uses[name])
            # A function may name what never existed, such as torch.npu.
            doubtful = [name for name in absent if not uses[name]]
            if doubtful and (before := self._last_scanned(library)):
                with self._open(before, _BUDGETS[Interest.FULL]) as archive:
                    never = dropped_names(archive, tops, doubtful)
                lacks |= {absent[name] for name in doubtful if name not in never}
            if key:
                self.cache.store(_BUCKET, key, sorted(lacks))
        return lacks

    def _last_scanned(self, library: str) -> Link | None:
        changes = self.matrix.history(library).changes
        return sample_wheel(self.finder.listing(library).files(changes[-1].version))
