"""What each index offers a target: from the matrix where that will do, else from the index."""

from __future__ import annotations

import os
import time
from collections.abc import Callable, Iterable
from dataclasses import replace
from functools import partial
from typing import TypeVar
from urllib.parse import urlsplit

from packaging.version import Version

from gpupip.background import Background
from gpupip.binaries.blobs import MalformedError
from gpupip.compat_matrix.build import Build
from gpupip.compat_matrix.linkage import named_contents
from gpupip.compat_matrix.packages import traits
from gpupip.compat_matrix.target import Target
from gpupip.errors import UnreachableError
from gpupip.index_scrapers.catalog import Catalog
from gpupip.index_scrapers.file_filter import FileFilter, python_tags
from gpupip.index_scrapers.known_files import known_project_files
from gpupip.index_scrapers.links import Link
from gpupip.index_scrapers.listing import Listing
from gpupip.index_scrapers.network import HostDownError, RetryPolicy, status_error
from gpupip.index_scrapers.page_store import PageStore
from gpupip.index_scrapers.project_files import (
    Index,
    Offer,
    ProjectFiles,
    machine_key,
)
from gpupip.index_scrapers.settings import TORCH_INDEX_URL, default_index_url
from gpupip.index_scrapers.torch_index import TorchIndex, file_channel
from gpupip.text import strip_credentials
from gpupip.urls import is_remote, local_path

_T = TypeVar("_T")
_QUICK = 0.02  # seconds; look-ups in the matrix take less than starting threads for them


class CandidateSource:
    """Safe across threads."""

    def __init__(self, catalog: Catalog) -> None:
        self.catalog, self.matrix, self.settings = catalog, catalog.matrix, catalog.settings
        self.torch_index = TorchIndex(catalog.settings.torch_index_url)
        self._pages = PageStore(catalog.network, catalog.cache)
        self._retry_policy = RetryPolicy(self.settings.timeout, retries=1, longest_wait=5.0)
        self._down: dict[str, str] = {}
        self._remembered: dict[tuple[object, ...], ProjectFiles] = {}

    def channel_of(self, index: Index) -> str | None:
        """Its channel of the PyTorch index or of the configured mirror; None for another index."""
        return self.torch_index.channel(index.url or "") if index.channel is None else index.channel

    def channel_index(self, channel: str) -> Index:
        return Index(f"{self.torch_index.root or TORCH_INDEX_URL}/{channel}".rstrip("/"))

    def each(self, jobs: Iterable[Callable[[], _T]]) -> list[_T]:
        """Run jobs in turn and, once one of them has had to wait, the rest side by side."""
        work, done = list(jobs), list[_T]()
        deadline = time.monotonic() + _QUICK
        while len(done) < len(work) and (self.settings.offline or time.monotonic() < deadline):
            done.append(work[len(done)]())
        background, rest = Background(), list(enumerate(work[len(done) :]))
        try:
            for number, job in rest:
                background.start(number, job)
            return done + [background.result(number, job) for number, job in rest]
        finally:
            background.close()

    def can_ask(self, url: str | None) -> bool:
        if url is not None and not is_remote(url):
            return True
        return not self.settings.offline and self.torch_index.relocate(url or "") is not None

    def project_files(
        self, name: str, index: Index, target: Target, release: Version | None, *, ask: bool
    ) -> ProjectFiles:
        """Of one *release* with its local variants, or of all. Without *ask*, the matrix stands
        for PyPI and the PyTorch index."""
        key = (name, index, machine_key(target), release, ask)
        if key not in self._remembered:
            self._remembered[key] = self._project_files(name, index, target, release, ask)
        return self._remembered[key]

    def _project_files(
        self, name: str, index: Index, target: Target, release: Version | None, ask: bool
    ) -> ProjectFiles:
        known = known_project_files(self.matrix, name, index, target, release)
        if not (traits(name).role or known.offers):  # the matrix has only some of its files
            known = ProjectFiles()
        if index.channel is not None:
            mirrored = self.torch_index.root != TORCH_INDEX_URL
            enough = not (ask or mirrored) or (release is not None and _all_measured(known))
        else:
            enough = index.is_pypi and (not ask or (release is not None and bool(known.versions)))
        lacking = release is not None and not known.versions
        if enough or not (self.can_ask(index.url) or (lacking and self._is_cached(name, index))):
            return known
        try:
            listing = self.listing(name, index)
        except UnreachableError as error:
            return replace(known, outage=error.message)
        project_files = ProjectFiles(versions=set(listing.versions), listed=True)
        allowed = FileFilter.of(target)
        pythons = python_tags(tuple(allowed.tags))
        for version in listing.versions:
            if release is None or Version(version.public) == release:
                for link in listing.files(version, pythons):
                    if (rank := allowed.rank(link)) is not None:
                        offer = Offer(
                            name, version, link, index=index, digest=link.sha256 or "", rank=rank
                        )
                        project_files.offers.append(offer)
        return project_files

    def _is_cached(self, name: str, index: Index) -> bool:
        """Whether, offline, an earlier command has left that page in the cache."""
        if not self.settings.offline or self.torch_index.relocate(index.url or "") is None:
            return False
        try:
            self.listing(name, index)
        except UnreachableError:
            return False
        return True

    def listing(self, name: str, index: Index) -> Listing:
        """Raises UnreachableError."""
        url = index.url or default_index_url()
        url = url if index.flat else f"{url.rstrip('/')}/{name}/"
        url = self.torch_index.relocate(url) or url
        page = self.catalog.background.result(("page", url), partial(self._page, url, index))
        return Listing(name, [(page, partial(Link.from_row, page=strip_credentials(url)))])

    def _page(self, url: str, index: Index) -> list[list[object]]:
        host = urlsplit(strip_credentials(url)).netloc
        if host in self._down:
            raise UnreachableError(self._down[host])
        try:
            page = self._pages.get(url, self._retry_policy, listing=index.flat)
        except UnreachableError as error:
            self._note_outage(host, error)
            raise
        if page.forbidden and file_channel(url.rstrip("/")) == "" and "/whl/" not in url:
            raise status_error(url, 403)  # only the PyTorch index says "absent" that way
        return list(page.rows)

    def _note_outage(self, host: str, error: Exception) -> None:
        """A host that gave no answer at all is not waited for again, once for every package."""
        if host and isinstance(error, HostDownError):
            self._down[host] = str(error)

    def knows(self, link: Link) -> bool:
        """Whether an earlier run has read it, and found GPU code."""
        return self.catalog.known(link).evidence == "measured"

    def by_version(self, name: str, version: Version, target: Target) -> Build:
        """A package that is not opened. Of cuDNN the matrix may know the kernels all the same."""
        known = self.matrix.find(name, version, target.platform) if traits(name).role else None
        return known if known and known.evidence == "measured" else Build(name, version)

    def outline(self, offer: Offer) -> Build:
        """As much of its build as says what it requires, which is far cheaper than reading it."""
        link = offer.link
        if offer.build is not None or link is None:
            return offer.build or Build(offer.name, offer.version)
        if _is_missing(link):
            return self.read(offer)[0]
        build = self.catalog.known(link)
        if build.evidence == "measured" or not link.is_wheel:
            return build
        try:
            requires = self.catalog.metadata(link, download=not traits(offer.name).role).requires
        except (UnreachableError, MalformedError):  # reading it will say so
            return build
        return replace(build, contents=replace(build.contents, requires=requires))

    def read(self, offer: Offer, *, named: bool = False) -> tuple[Build, str]:
        """What the offer holds, and why it could not be read, if it should have been."""
        if offer.build is not None or offer.link is None:
            return offer.build or Build(offer.name, offer.version), ""
        link, host = offer.link, urlsplit(strip_credentials(offer.link.url)).netloc
        if _is_missing(link):  # as in a freeze from another computer
            why = f"{local_path(link.url)} is not there"
            return Build(offer.name, offer.version, named_contents(offer.version), source=why), ""
        if not link.url or host in self._down:
            return self.catalog.known(link), self._down.get(host, "")
        try:
            return self.catalog.read(link, named=named), ""
        except (UnreachableError, MalformedError) as error:
            self._note_outage(host, error)
            build = self.catalog.known(link)
            if build.evidence == "unknown" or isinstance(error, MalformedError):
                contents = replace(build.contents, kernels=None)
                build = replace(build, contents=contents, evidence="unknown", source=error.message)
            return build, error.message


def _is_missing(link: Link) -> bool:
    return bool(link.url) and not is_remote(link.url) and not os.path.isfile(local_path(link.url))


def _all_measured(project_files: ProjectFiles) -> bool:
    builds = [offer.build for offer in project_files.offers]
    return bool(builds) and all(build and build.evidence == "measured" for build in builds)
