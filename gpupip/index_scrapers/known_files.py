"""What PyPI and the PyTorch index offer, as far as the matrix can say without asking them."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import cache
from urllib.parse import urlsplit

from packaging.version import Version

from gpupip.compat_matrix import declared
from gpupip.compat_matrix.build import variant_of
from gpupip.compat_matrix.matrix import Matrix
from gpupip.compat_matrix.packages import traits
from gpupip.compat_matrix.target import Target
from gpupip.index_scrapers.file_filter import FileFilter, python_tags
from gpupip.index_scrapers.links import parse_filename
from gpupip.index_scrapers.project_files import (
    Index,
    Offer,
    ProjectFiles,
    distinct_builds,
)
from gpupip.index_scrapers.settings import TORCH_INDEX_URL
from gpupip.index_scrapers.torch_index import file_channel

_LAST_ON_STABLE_PAGE = Version("2.4")  # torch_stable.html has not been rebuilt since June 2024


def known_project_files(
    matrix: Matrix, name: str, index: Index, target: Target, release: Version | None
) -> ProjectFiles:
    """An index that is neither PyPI nor PyTorch's is taken for a mirror of one of them."""
    channel = index.channel
    if channel is None and index.url:
        channel = _mirrored_channel(index.url)
        if channel is None and index.flat and traits(name).role:
            return ProjectFiles()
    project_files = ProjectFiles()
    for reading in matrix.readings(name, release):
        if (
            reading.channel == channel
            or (channel is not None and reading.channel and channel in ("", reading.channel))
            or (channel is not None and reading.channel == ".")
        ):
            project_files.versions.add(reading.version)
            if FileFilter.of(target).allows_python(reading.contents.requires_python):
                for filename, digest in reading.files.items():
                    parts = parse_filename(filename)
                    if parts and (rank := parts.rank(target.tags)) is not None:
                        build = replace(reading.build(), filename=filename)
                        offer = Offer(
                            name,
                            reading.version,
                            build=build,
                            index=index,
                            digest=digest,
                            rank=rank,
                        )
                        project_files.offers.append(offer)
    if channel is not None and traits(name).torch_index:
        measured = set(project_files.versions)
        for version, folder in _declared(matrix, name, channel, target, release):
            if version not in measured and _on_page(matrix, name, version, index):
                project_files.versions.add(version)
                if _has_python(matrix, name, version, target):
                    build = matrix.declared(name, version, target.platform, folder)
                    project_files.offers.append(Offer(name, version, build=build, index=index))
    return project_files


def known_candidates(
    matrix: Matrix, target: Target, *, torch_index: bool = True
) -> Callable[[str], list[Offer]]:
    """The matrix in the indexes' place: the stable releases that install on *target*."""
    searched = [Index(None), *([Index(TORCH_INDEX_URL)] if torch_index else [])]

    @cache
    def files(name: str) -> list[Offer]:
        by_index = (known_project_files(matrix, name, index, target, None) for index in searched)
        return distinct_builds(file for project_files in by_index for file in project_files.offers)

    return files


def _mirrored_channel(url: str) -> str | None:
    """The channel that a mirror's path names, as in ``/whl/cu126`` or ``/pytorch-cpu/simple``."""
    path = urlsplit(url).path.lower().rstrip("/").removesuffix("/simple").removesuffix("/+simple")
    return file_channel(re.sub("[-_]", "/", f"{path}/")) or None


def _declared(
    matrix: Matrix, name: str, channel: str, target: Target, release: Version | None
) -> Iterator[tuple[Version, str]]:
    if traits(name).role == "compiler" or target.platform.startswith("macos"):
        # These have no variants: the index repeats PyPI's releases.
        if not target.platform.startswith("macos") or channel in ("", "cpu"):
            pypi = known_project_files(matrix, name, Index(None), target, release).offers
            folder = "" if traits(name).role == "compiler" else "cpu"
            yield from dict.fromkeys((offer.version, folder) for offer in pypi)
        return
    for version, folder in declared.published(name, target.platform):
        if channel in ("", folder) and release in (None, Version(version.public)):
            yield version, folder


def _on_page(matrix: Matrix, name: str, version: Version, index: Index) -> bool:
    if not (index.url or "").endswith("torch_stable.html"):
        return True
    contents = matrix.declared(name, version, "linux_x86_64", variant_of(version.local))
    return Version(contents.contents.built_for or version.public) < _LAST_ON_STABLE_PAGE


def _has_python(matrix: Matrix, name: str, version: Version, target: Target) -> bool:
    """A release is built for the same Pythons in every channel, so PyPI's files tell."""
    tags = [
        parts.tags
        for reading in matrix.readings(name, version)
        if reading.platform == target.platform
        for parts in map(parse_filename, reading.files)
        if parts and parts.tags
    ]
    own = python_tags(tuple(target.tags))
    return not tags or any(f"{python}-{abi}" in own for python, abi, _ in tags)
