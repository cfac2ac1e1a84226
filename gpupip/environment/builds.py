"""Reads installed distributions into builds, from their files and without importing them."""

from __future__ import annotations

import os
import re
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import replace
from functools import lru_cache
from pathlib import Path

from packaging.version import Version

from gpupip.binaries import file_roles
from gpupip.binaries.archive import Folder
from gpupip.binaries.blobs import MalformedError
from gpupip.binaries.suspects import named_for_gpu
from gpupip.cache import Cache
from gpupip.compat_matrix.build import Build, Contents, variant_of
from gpupip.compat_matrix.linkage import named_contents
from gpupip.compat_matrix.packages import TORCH, is_runtime, traits
from gpupip.compat_matrix.records import decode_contents, encode_contents
from gpupip.environment import links
from gpupip.environment.distributions import Distribution, RecordEntry
from gpupip.version import __version__

_BUCKET = "installed-v3"
_TELLING = (".so", "pyd,", ".dll,", ".dylib,", ".fatbin,", "ptxas", "/version.py,", "cpp_lib.json,")


def _telling_lines(record: str) -> Iterator[str]:
    """Far quicker than parsing torch's 12,000 lines, or than one pattern for all the signs."""
    starts = set()
    for sign in _TELLING:
        at = record.find(sign)
        while at >= 0:
            starts.add(record.rfind("\n", 0, at) + 1)
            at = record.find(sign, at + 1)
    for start in sorted(starts):
        end = record.find("\n", start)
        yield record[start : end if end >= 0 else None]


@lru_cache(maxsize=64)
def _entries(record: str) -> tuple[RecordEntry, ...]:
    entries = []
    for line in _telling_lines(record):
        path, digest, size = [*line.rsplit(",", 2), "", ""][:3]
        length = int(size) if size.isdecimal() and len(size) < 20 else None
        entries.append(RecordEntry(path.strip('"').replace("\\", "/"), digest, length))
    return tuple(
        each for each in entries if file_roles.is_telling(each.path) and "\0" not in each.path
    )


def recorded_libraries(distribution: Distribution) -> list[RecordEntry]:
    """The native libraries that its RECORD lists."""
    entries = _entries(distribution.read_text("RECORD"))
    return [entry for entry in entries if file_roles.is_library(entry.path)]


def walk_package(root: Path, package: str) -> Iterator[str]:
    for folder, folders, files in os.walk(root / package):
        folders[:] = [each for each in folders if each not in ("include", "__pycache__")]
        yield from (Path(folder, file).relative_to(root).as_posix() for file in files)


def package_root(distribution: Distribution) -> Path:
    """The folder that holds its package: for an editable install, the checkout."""
    package = distribution.name.replace("-", "_")
    if distribution.editable and distribution.direct_url:
        from gpupip.urls import local_path

        checkout = local_path(distribution.direct_url.url)
        homes = (checkout, checkout / "src", checkout / "python")
        return next((home for home in homes if (home / package).is_dir()), distribution.location)
    return distribution.location


def installed_files(distribution: Distribution) -> Folder:
    """Its libraries and build records."""
    root, name = package_root(distribution), distribution.name
    package = "triton" if traits(name).role == "compiler" else name.replace("-", "_")
    paths = [entry.path for entry in _entries(distribution.read_text("RECORD"))]
    recorded = root == distribution.location and any(map(file_roles.is_library, paths))
    # Editable installs, conda packages and `setup.py develop` leave RECORD short or absent.
    if not recorded and (traits(name).in_stack or _may_hide_libraries(distribution)):
        beside = (path.name for path in root.glob(f"{package}_*") if path.is_file())
        paths = [*walk_package(root, package), *beside]  # as flash_attn_2_cuda, by flash_attn
    elif name == TORCH:
        paths += walk_package(root, f"{package}/lib")
    return Folder(root, filter(file_roles.is_telling, dict.fromkeys(paths)))


def _may_hide_libraries(distribution: Distribution) -> bool:
    unlisted = distribution.editable or distribution.info.suffix != ".dist-info"
    return unlisted and named_for_gpu(
        distribution.name, distribution.version, distribution.requires
    )


def _with_wheel_name(contents: Contents, distribution: Distribution) -> Contents:
    """flash-attn's wheels name their torch in the file name, and not in their metadata."""
    if contents.torch_abi != "c++" or contents.built_for:
        return contents
    url = distribution.direct_url.url if distribution.direct_url else ""
    file = url.rpartition("/")[2].replace("%2B", "+")
    for text in (distribution.info.name, file):
        if local := re.search(r"\+([a-z0-9]+(?:\.[a-z0-9]+)*)(?:-|\.dist-info)", text, re.I | re.A):
            return replace(contents, built_for=named_contents(Version(f"0+{local[1]}")).built_for)
    return contents


def installed_version(distribution: Distribution) -> Build:
    """The distribution as an ordinary package: its version and requirements, and no more."""
    contents = Contents(requires=distribution.requires)
    return Build(distribution.name, distribution.version, contents, "measured", installed=True)


def _stamp(distribution: Distribution, files: Folder) -> list[object]:
    """What changes whenever a reading could. No program can set a file's ctime back."""
    root = package_root(distribution)
    stats = ((path, os.stat(f"{root}/{path}")) for path in files.members)
    marks = [[path, each.st_size, each.st_mtime_ns, each.st_ctime_ns] for path, each in stats]
    return [__version__, str(distribution.version), list(distribution.requires), marks]


def _contents(distribution: Distribution, files: Folder, cache: Cache | None) -> Contents:
    """Read from *files*, unless none of them has been touched since they were last read."""
    key = f"{distribution.location} {distribution.name}"
    stamp = _stamp(distribution, files) if cache else None
    kept = cache and cache.load(_BUCKET, key)
    if kept and kept["stamp"] == stamp:
        return decode_contents(kept["contents"])
    from gpupip.binaries.contents import read_contents

    contents = read_contents(files, distribution.name, distribution.version, distribution.requires)
    if cache:
        cache.store(_BUCKET, key, {"stamp": stamp, "contents": encode_contents(contents)})
    return contents


def keep_reading(distribution: Distribution, wheel: Build, sha256: str, cache: Cache) -> None:
    """Spare the reading of a distribution that has just been installed from *wheel*.

    The reading of a wheel may lack C++ symbols and optional libraries. That of the first copy to
    be installed from the same bytes then serves in its place.
    """
    own = traits(wheel.name)
    partial = own.role or own.optional or wheel.contents.torch_abi == "c++"
    if wheel.evidence != "measured" or is_runtime(wheel.name) or (partial and not sha256):
        return
    with suppress(OSError, MalformedError):
        files, key = installed_files(distribution), f"{__version__} wheel {sha256}"
        contents = cache.load(_BUCKET, key) if partial else encode_contents(wheel.contents)
        if contents is None:
            cache.store(_BUCKET, key, encode_contents(_contents(distribution, files, cache)))
        # A twin for another Python has its modules under other names.
        elif files.members and all(each.path in files.members for each in wheel.contents.libraries):
            record = {"stamp": _stamp(distribution, files), "contents": contents}
            cache.store(_BUCKET, f"{distribution.location} {distribution.name}", record)


def read_installed(distribution: Distribution, cache: Cache | None = None) -> Build:
    """What it holds. A library that cannot be read makes the build unknown."""
    build = installed_version(distribution)
    name, version, requires = build.name, build.version, distribution.requires
    if name == links.NAME:
        return build
    if is_runtime(name) and not traits(name).role:
        paths = (each.path for each in recorded_libraries(distribution))
        listed = tuple((path, "") for path in paths if file_roles.is_shared_library(path))
        return replace(build, contents=replace(build.contents, files=listed))
    try:
        files = installed_files(distribution)
        if not (traits(name).role or any(map(file_roles.is_library, files.members))):
            return build
        contents = _with_wheel_name(_contents(distribution, files, cache), distribution)
    except (MalformedError, OSError) as error:
        if not (traits(name).role or named_for_gpu(name, version, requires)):
            return build
        contents = replace(named_contents(version), requires=requires)
        return replace(build, contents=contents, evidence="unknown", source=str(error))
    if contents.kernels is None:
        why = "its installed files hold no list of kernels"
        return replace(build, contents=contents, evidence="unknown", source=why)
    return replace(build, contents=contents)


def with_cxx_exports(torch: Build, distribution: Distribution) -> Build:
    """An installed torch with its C++ symbols, which take about a tenth of a second to read."""
    from gpupip.binaries.torch_contents import read_cxx_exports

    try:
        symbols = read_cxx_exports(installed_files(distribution))
    except (MalformedError, OSError):
        return torch
    return replace(torch, contents=replace(torch.contents, cxx_exports=symbols or None))


def needs_cxx_exports(build: Build) -> bool:
    """Whether only torch's real symbols can tell that this extension links."""
    return build.contents.torch_abi == "c++" and not build.contents.built_for


def _with_needed_exports(
    builds: Mapping[str, Build], torch: Distribution, cache: Cache | None
) -> Build:
    """torch with those of its C++ symbols that *builds* import, which are few enough to keep."""
    needed = sorted({name for each in builds.values() for name in each.contents.imports})
    key = f"{torch.location} {TORCH} exports"
    try:
        stamp = [_stamp(torch, installed_files(torch)), needed]
    except OSError:
        return builds[TORCH]
    kept = cache and cache.load(_BUCKET, key)
    if not kept or kept["stamp"] != stamp:
        exports = with_cxx_exports(builds[TORCH], torch).contents.cxx_exports
        if exports is None:
            return builds[TORCH]
        kept = {"stamp": stamp, "exports": sorted(exports.intersection(needed))}
        if cache:
            cache.store(_BUCKET, key, kept)
    contents = replace(builds[TORCH].contents, cxx_exports=frozenset(kept["exports"]))
    return replace(builds[TORCH], contents=contents)


def read_environment(
    distributions: Iterable[Distribution], cache: Cache | None = None
) -> dict[str, Build]:
    """Every installed distribution as a build, ready for the judge."""
    by_name = {each.name: each for each in distributions}
    builds = {name: read_installed(each, cache) for name, each in by_name.items()}
    if TORCH in builds and any(map(needs_cxx_exports, builds.values())):
        builds[TORCH] = _with_needed_exports(builds, by_name[TORCH], cache)
    return builds


def is_vendor_build(distribution: Distribution) -> bool:
    """Whether no index could give it back: NVIDIA's containers, JetPack, conda, a source build."""
    version = distribution.version
    own_tag = version.local is not None and variant_of(version.local) != version.local
    return (
        own_tag
        or version.pre == ("a", 0)
        or distribution.editable
        or distribution.installer == "conda"
    )
