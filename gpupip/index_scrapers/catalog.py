"""The catalog of indexes and wheels: which files exist, and what each holds."""

from __future__ import annotations

import hashlib
import os
from collections.abc import Collection, Mapping
from contextlib import AbstractContextManager, suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from types import TracebackType
from typing import TYPE_CHECKING

from gpupip.background import Background
from gpupip.binaries.blobs import MalformedError, OverBudgetError
from gpupip.binaries.file_roles import is_library, shared_libraries
from gpupip.binaries.metadata import Metadata, parse_metadata, read_metadata
from gpupip.binaries.suspects import NAMED_LIBRARIES, SMALL_LIBRARIES, is_suspect, named_for_gpu
from gpupip.cache import Cache
from gpupip.compat_matrix.build import Build, Contents, Obstacle
from gpupip.compat_matrix.findings import Finding
from gpupip.compat_matrix.judge import judged_by_version
from gpupip.compat_matrix.matrix import Matrix
from gpupip.compat_matrix.matrix_file import MatrixFile
from gpupip.compat_matrix.packages import TORCH, is_runtime, traits
from gpupip.compat_matrix.python_scope import Interest
from gpupip.compat_matrix.records import REVISION, decode_contents, encode_contents
from gpupip.compat_matrix.rules.identity import judge_placeholder
from gpupip.errors import InputError, UnreachableError
from gpupip.index_scrapers import publishers, release_assets
from gpupip.index_scrapers.file_hosts import FailoverNetwork
from gpupip.index_scrapers.finder import Finder
from gpupip.index_scrapers.links import Link
from gpupip.index_scrapers.network import NoRangesError
from gpupip.index_scrapers.page_store import PageStore
from gpupip.index_scrapers.python_readings import PythonReader
from gpupip.index_scrapers.settings import DEFAULT_READ_BUDGET, IndexSettings
from gpupip.index_scrapers.torch_index import file_channel
from gpupip.index_scrapers.torch_symbols import TorchSymbols
from gpupip.index_scrapers.wheel_files import Download, WheelFiles
from gpupip.index_scrapers.wheel_store import WheelStore
from gpupip.progress import SILENT, Progress
from gpupip.urls import is_remote
from gpupip.version import __version__

if TYPE_CHECKING:  # the binary readers are imported only once a wheel has to be opened
    from gpupip.binaries.archive import Archive

USER_MATRIX = "matrix-v1.jsonl"
"""In the cache folder: what ``gpupip matrix update`` has added."""

_READINGS, _METADATA = "readings-v3", "metadata-v1"
_LARGE = 1 << 20  # of a smaller wheel, the bytes cost less than the requests
_TORCH_BUDGET = 64 << 20  # for a torch with no arch string, unless the user raises the budget


def _versioned(key: str) -> str:
    """The prefix is that of the first release. Changing it would strand every offline cache."""
    return f"0.1.0 {key}"


def load_matrix(settings: IndexSettings) -> Matrix:
    """The named matrices, then the user's own, then the shipped one."""
    *named, shipped = Matrix.load(settings.matrix_files).files
    if settings.cache_dir is not None and os.path.isfile(settings.cache_dir / USER_MATRIX):
        with suppress(InputError):  # like any damage to the cache, it only costs time
            named.append(MatrixFile(settings.cache_dir / USER_MATRIX))
    return Matrix([*named, shipped])


class Catalog:
    """Safe across threads. Each page is fetched, and each wheel read, at most once."""

    def __init__(
        self, settings: IndexSettings, progress: Progress = SILENT, *, keep_downloads: bool = True
    ) -> None:
        """*keep_downloads* leaves a wheel that had to be fetched whole for the installer."""
        self.settings, self.progress = settings, progress
        self.installing = False
        """The wheels that are chosen will be downloaded."""
        self.thorough = False
        """Read every wheel's libraries, since no download will follow to show what they hold."""
        self.network = FailoverNetwork(settings, progress)
        self.cache = Cache(settings.cache_dir)
        self.matrix = load_matrix(settings)
        self.background = Background()
        pages = PageStore(self.network, self.cache)
        assets = release_assets.ReleaseAssets(settings, self.network, self.cache)
        self.finder = Finder(settings, self.network, pages, self.matrix, self.background, assets)
        self._adopted: dict[Link, Build] = {}
        self._judged: dict[str, tuple[str | None, str]] = {}  # by URL: key and fingerprint
        self.store = WheelStore(self.network, self.cache, progress)
        self._files = WheelFiles(
            self.network,
            self.cache,
            self.store,
            self.finder.torch_index,
            self.background,
            budget=settings.read_budget,
            keep=keep_downloads,
        )
        self.python = PythonReader(
            self.matrix, self.cache, self.finder, self._files, self.background, settings
        )
        self.torch_symbols = TorchSymbols(self.cache, self._files, progress, settings.read_budget)

    def __enter__(self) -> Catalog:
        return self

    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, _: TracebackType | None
    ) -> None:
        self.close()

    def close(self) -> None:
        self.background.close()
        self.network.close()
        self.store.close()
        self.cache.close(self.settings.cache_limit)

    @property
    def outages(self) -> list[str]:
        """Why the PyTorch index could not be asked, if it could not."""
        return self.finder.outages

    def links(self, name: str, *, nightly: bool = False) -> list[Link]:
        """Every file of a project, newest first. Raises UnreachableError."""
        return list(self.finder.listing(name, nightly=nightly))

    def channel(self, link: Link) -> str | None:
        """Its folder on the PyTorch index, also for a link that no page listed."""
        if link.channel is None and self.finder.torch_index.path(link.url) is not None:
            return file_channel(link.url)
        return link.channel

    def known(self, link: Link) -> Build:
        """What the matrix, the cache or the publisher says of a file. It uses no network."""
        return self._adopted.get(link) or self.background.result(
            ("known", link), partial(self._known, link)
        )

    def _known(self, link: Link) -> Build:
        name, version, platform = link.parts.name, link.parts.version, link.parts.platform
        channel = self.channel(link)
        build = Build(name, version, Contents(kernels=None), from_source=not link.is_wheel)
        sha256 = link.sha256
        if link.is_wheel and (traits(name).role or self.matrix.readings(name, version)):
            sha256 = self._files.local_sha256(link) or sha256
            if self.settings.offline and not (sha256 or traits(name).role):
                readings = self.matrix.readings(name, version)  # only its name can tell
                named = (e.build() for e in readings if link.filename in e.files)
                build = next(named, self.matrix.declared(name, version, platform, channel))
            elif sha256 or not link.url:
                build = self.matrix.find(name, version, platform, channel=channel, sha256=sha256)
            else:
                build = self.matrix.declared(name, version, platform, channel)
        elif link.is_wheel:
            build = self.matrix.declared(name, version, platform, channel)
        build = replace(
            build,
            filename=link.filename,
            url=link.url or None,
            sha256=sha256,
            channel=channel or "",
        )
        if build.evidence == "measured" or not link.is_wheel:
            return build
        build = publishers.described_by_folder(link, build)
        cached = self._cached(link, self._files.key(link, network=False))
        return build if cached is None else self._combine(link, build, cached)

    def _cached(self, link: Link, key: str | None) -> Contents | None:
        record = key and self.cache.load(_READINGS, _versioned(key))
        if not record or record.get("reader", "0.1.0") != __version__:  # a later one may see more
            return None
        if record.get("revision") != REVISION and not traits(link.parts.name).role:
            return None
        try:
            contents = decode_contents(record["contents"])
        except ValueError:  # such as a CUDA too old to have a tag
            return None
        self._judged[link.url] = (key, record["fingerprint"])
        return contents

    def _earlier_reading(self, link: Link) -> Contents | None:
        """What an earlier gpupip read of it. Offline that has to do, though it may lack fields."""
        key = self.settings.offline and self._files.key(link)
        record = key and self.cache.load_any_version(_READINGS, _versioned(key))
        with suppress(ValueError):
            return decode_contents(record["contents"]) if record else None
        return None

    def _keep(self, link: Link, key: str | None, fingerprint: str, contents: Contents) -> None:
        self._judged[link.url] = (key, fingerprint)
        if key is not None:
            record = {"fingerprint": fingerprint, "contents": encode_contents(contents)}
            stamp = {"reader": __version__, "revision": REVISION}
            self.cache.store(_READINGS, _versioned(key), {**record, **stamp})

    def require_as_read(self, link: Link, path: Path) -> None:
        """Raises UnreachableError if the download at *path* is not the file that was judged.

        Ranges cannot be checked against a hash, and a file may be replaced after it was read.
        """
        if link.url not in self._judged:
            return
        key, fingerprint = self._judged[link.url]
        if self._files.has_fingerprint(path, link.filename, fingerprint):
            return
        if key is not None:
            self.cache.forget(_READINGS, _versioned(key))
            self.cache.forget(_METADATA, _versioned(key))
        raise UnreachableError(
            f"{link.url} has changed since it was read", hint="run the command again"
        )

    def _combine(self, link: Link, known: Build, contents: Contents) -> Build:
        """Lay a reading over declared facts, which stand where it found no list of kernels."""
        named = known.contents
        if (
            not contents.variant and (contents.kernels or contents.torch_abi)
        ) or named.variant.startswith(contents.variant or "?"):
            contents = replace(contents, variant=named.variant)
        contents = replace(contents, built_for=contents.built_for or named.built_for)
        foreign = contents.backend in ("rocm", "xpu") and contents.archs is None
        if contents.kernels is not None and not foreign:
            return replace(known, contents=contents, evidence="measured", source="")
        stated = self.matrix.declared(
            known.name, known.version, link.parts.platform, contents.variant
        )
        contents = replace(contents, kernels=stated.contents.kernels, archs=stated.contents.archs)
        source = stated.source or "it holds no list of its architectures that is quick to read"
        return replace(known, contents=contents, evidence=stated.evidence, source=source)

    def read(self, link: Link, *, named: bool = False) -> Build:
        """What a file holds, read by ranges unless that is known already.

        Where there is no cheap way to read it, declared facts stand or the build is unknown.
        An ordinary wheel is opened only as far as it takes to see that; *named* says that the user
        asked for it, which merits a closer look. Raises UnreachableError and MalformedError.
        """
        with self.finder.fetching(link):
            return self._adopted.get(link) or self.background.result(
                ("read", link, named), partial(self._read, link, named)
            )

    def _read(self, link: Link, named: bool) -> Build:
        build = self.known(link)
        if build.evidence == "measured" or not link.is_wheel:
            return replace(build, optional_code=True) if self._has_pure_twin(link) else build
        # Where the stack's wheels cannot be read in ranges, declared facts spare the download.
        suspect = bool(traits(build.name).role)
        download: Download = "never" if suspect else "within budget"
        try:
            suspect = suspect or self.is_suspect(link, named, download)
            if not suspect:
                build = self._ordinary(link, build, self.metadata(link))
                return replace(build, unopened=False) if self.thorough else build
            build = self._measure(link, full=False, download=download)
            return replace(build, optional_code=self._has_pure_twin(link))
        except (OverBudgetError, UnreachableError) as error:
            barred = self.settings.offline or self.finder.torch_index.relocate(link.url) is None
            if not (barred or isinstance(error, OverBudgetError | NoRangesError)):
                raise
            if earlier := self._earlier_reading(link):
                build = self._combine(link, build, earlier)
                return replace(build, optional_code=self._has_pure_twin(link))
            build = release_assets.declared_asset(link, build)
            obstacle = Obstacle.OFFLINE if self.settings.offline else Obstacle.FAULT
            if isinstance(error, OverBudgetError):
                obstacle = Obstacle.BUDGET
            build = replace(build, obstacle=obstacle)
            return self._unread(link, build, error.message, suspect=suspect or not barred)

    def open(self, link: Link, download: Download) -> AbstractContextManager[Archive]:
        """The files of a wheel. Raises UnreachableError, OverBudgetError and MalformedError."""
        return self._files.open(link, download)

    def with_python(self, builds: Mapping[str, Build], named: Collection[str]) -> dict[str, Build]:
        """A finished set, with the Python source read of each build that the judge needs it of."""
        return self.python.fill(builds, named)

    def placeholder(self, link: Link) -> Finding | None:
        """Why an sdist is not worth building, if it only holds its name."""
        work = partial(self.python.try_read, link, Interest.SLIGHT)
        reading = self.background.result(("python", link, Interest.SLIGHT), work)
        return judge_placeholder(Build(link.parts.name, link.parts.version, python=reading))

    def with_library_paths(self, link: Link, build: Build) -> Build:
        """A runtime wheel with the paths of its libraries, from its zip directory."""
        files = self.known(link).contents.files
        if not files and link.is_wheel and link.parts.platform != "any":
            with suppress(UnreachableError):  # the matrix's nearest release then stands in
                files = self.background.result(("paths", link), partial(self._library_paths, link))
        return replace(build, contents=replace(build.contents, files=files))

    def _library_paths(self, link: Link) -> tuple[tuple[str, str], ...]:
        key = self._files.key(link)
        kept = key and self.cache.load(_METADATA, _versioned(f"paths {key}"))
        if not isinstance(kept, dict):
            with self._files.open(link, "never") as archive:
                kept = dict(shared_libraries(archive))
            if key:
                self.cache.store(_METADATA, _versioned(f"paths {key}"), kept)
        return tuple(kept.items())

    def _has_pure_twin(self, link: Link) -> bool:
        name, version = link.parts.name, link.parts.version
        if not link.page or link.parts.platform == "any" or traits(name).role:
            return False
        twins = self.finder.listing(name).files(version)
        return any(each.is_wheel and each.parts.platform == "any" for each in twins)

    def adopt(self, link: Link, path: Path) -> Build:
        """From now on, know a remote wheel by the copy of it that was downloaded to *path*."""
        key = self._files.key(link)
        known, contents = self.known(link), None
        if not traits(known.name).role:
            contents = known.contents if known.evidence == "measured" else self._cached(link, key)
        if contents is None:
            local = Link(path.absolute().as_uri(), link.filename)
            with self._files.open(local) as archive:
                contents = self._contents(local, archive, full=False)
            self._keep(link, key, archive.fingerprint, contents)
        build = self._combine(link, known, contents)
        self._adopted[link] = replace(build, optional_code=self._has_pure_twin(link))
        return self._adopted[link]

    def is_adopted(self, link: Link) -> bool:
        return link in self._adopted

    def _ordinary(self, link: Link, build: Build, metadata: Metadata) -> Build:
        contents = Contents(requires=metadata.requires, requires_python=metadata.requires_python)
        plain = (
            link.parts.platform == "any" or is_runtime(build.name) or judged_by_version(build.name)
        )
        build = replace(build, contents=contents, unopened=not plain)
        return replace(build, evidence="measured", source="", obstacle=None)

    def _unread(self, link: Link, build: Build, why: str, *, suspect: bool) -> Build:
        try:
            metadata = self.metadata(link, download=not traits(build.name).role)
        except UnreachableError:
            metadata = None
        if metadata is not None:
            hinted = metadata.gpu_classifier or named_for_gpu(
                build.name, build.version, metadata.requires
            )
            if not (suspect or hinted):
                return self._ordinary(link, build, metadata)
            contents = replace(
                build.contents, requires=metadata.requires, requires_python=metadata.requires_python
            )
            build = replace(build, contents=contents)
        return build if build.evidence == "declared" else replace(build, source=why)

    def is_suspect(self, link: Link, named: bool, download: Download = "never") -> bool:
        """Whether a wheel outside the stack may hold or link GPU code."""
        name, version = link.parts.name, link.parts.version
        if is_runtime(name) or judged_by_version(name):
            return False
        metadata = self.metadata(link, download=download != "never")
        hinted = metadata.gpu_classifier or named_for_gpu(name, version, metadata.requires)
        depth = "all" if self.thorough and not hinted else named
        hinted = hinted or self.thorough
        # A wheel tagged "any" seldom holds libraries, but nothing forbids it.
        if link.parts.platform == "any" and not (hinted or named):
            return False
        key = self._files.key(link)
        key = key and _versioned(f"suspect {depth} {key}")
        suspect = self.cache.load(_METADATA, key) if key else None
        if suspect is None:
            private = "-linux_" in link.filename or not is_remote(link.url)  # PyPI refuses that tag
            small = NAMED_LIBRARIES if named or private else SMALL_LIBRARIES
            with self._files.open(link, download) as archive:
                suspect = is_suspect(name, version, (), archive.members, hinted=hinted, small=small)
            if key:
                self.cache.store(_METADATA, key, suspect)
        return bool(suspect)

    def measure(self, link: Link, *, full: bool, download: bool = False) -> Build:
        """Read a wheel, whatever the matrix says. With *full*, all of it and past any budget.

        With *download*, fetch it whole from a host without ranges.
        """
        return self._measure(link, full=full, download="always" if download else "never")

    def _measure(self, link: Link, *, full: bool, download: Download) -> Build:
        key = self._files.key(link)
        contents = None if full else self._cached(link, key) or self._from_twin(link)
        if contents is None:
            whole = not full and self._is_worth_fetching(link, download)
            with self._files.open(link, download, whole=whole) as archive:
                contents = self._contents(link, archive, full=full)
            self._keep(link, key, archive.fingerprint, contents)
        return self._combine(link, self.known(link), contents)

    def _from_twin(self, link: Link) -> Contents | None:
        """The reading of the same build for another Python, which serves as in the matrix."""
        name, version, build_tag, tags, label = link.parts
        if not (link.page and link.sha256 and tags) or traits(name).role:
            return None
        for twin in self.finder.listing(name).files(version):
            other = twin.parts
            alike = (twin.page, twin.channel, other.build_tag) == (
                link.page,
                link.channel,
                build_tag,
            )
            alike = alike and other.label == label
            if alike and twin.sha256 and other.tags and other.tags[2] == tags[2] != "any":
                contents = self._cached(twin, self._files.key(twin))
                if contents is not None and contents.uses_gpu:
                    own = self.metadata(link)
                    return replace(
                        contents, requires=own.requires, requires_python=own.requires_python
                    )
        return None

    def _is_worth_fetching(self, link: Link, download: Download) -> bool:
        """Whether reading it would fetch most of a wheel that is then to be installed."""
        size, budget = link.size or 0, self.settings.read_budget
        partly = traits(link.parts.name).role not in ("", "extension")
        if not self.installing or partly or size < _LARGE or (budget is not None and size > budget):
            return False
        with self._files.open(link, download) as archive:
            members = archive.members
        return sum(members[path].cost for path in filter(is_library, members)) > size // 2

    def _contents(self, link: Link, archive: Archive, *, full: bool) -> Contents:
        from gpupip.binaries.contents import read_contents

        name, version = link.parts.name, link.parts.version
        metadata = read_metadata(archive, name)
        budget = None if full or archive.is_local else self.settings.read_budget
        budget = release_assets.read_budget(link, self.known(link), budget)
        read = partial(
            read_contents, archive, name, version, metadata.requires, progress=self.progress
        )
        contents = read(full=full, budget=budget)
        if name == TORCH and contents.kernels is None and contents.backend == "cuda":
            stated = self.matrix.declared(name, version, link.parts.platform, contents.variant)
            if stated.evidence != "declared":
                raised = budget is None or budget > DEFAULT_READ_BUDGET
                contents = read(
                    full=True, budget=budget if raised else min(budget or 0, _TORCH_BUDGET)
                )
        return replace(contents, requires_python=metadata.requires_python)

    def metadata(self, link: Link, *, download: bool = True) -> Metadata:
        """A wheel's metadata: by PEP 658, by ranges, or with *download* from the whole file."""
        work = partial(self._metadata, link)
        with self.finder.fetching(link):
            try:
                return self.background.result(("metadata", link), partial(work, "never"))
            except NoRangesError:
                if not download:
                    raise
            return self.background.result(("metadata", link, "whole"), partial(work, "always"))

    def _metadata(self, link: Link, download: Download) -> Metadata:
        key = self._files.key(link, network=link.metadata is None)
        kept = key and self.cache.load(_METADATA, _versioned(key))
        if kept:
            return Metadata(kept[0], kept[1], tuple(kept[2]), *kept[3:])
        metadata = self._published_metadata(link) if download == "never" else None
        if metadata is None:
            with self._files.open(link, download) as archive:
                metadata = read_metadata(archive, link.parts.name)
        if key is not None:
            self.cache.store(_METADATA, _versioned(key), metadata)
        return metadata

    def _published_metadata(self, link: Link) -> Metadata | None:
        """The PEP 658 file. Mirrors list ones that they lack, and then the wheel itself will do."""
        if link.metadata is None or not is_remote(link.url) or self.settings.offline:
            return None
        address, mark, query = self._files.address(link).partition("?")
        reply = self.network.get(f"{address}.metadata{mark}{query}")
        if reply.status != 200 or link.metadata not in (
            "",
            hashlib.sha256(reply.content).hexdigest(),
        ):
            return None
        try:
            metadata = parse_metadata(reply.content.decode(errors="replace"))
        except MalformedError:
            return None
        return metadata if metadata.name == link.parts.name else None
