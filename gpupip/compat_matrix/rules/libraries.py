"""Wheels that no table describes: which of their libraries load, and what those need."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator
from dataclasses import replace
from fnmatch import fnmatchcase

from packaging.version import Version

from gpupip.codes import Code
from gpupip.compat_matrix.build import Build, Contents, Library, portable_kernels
from gpupip.compat_matrix.findings import Finding, Verdict
from gpupip.compat_matrix.linkage import cuda_major, other_backend
from gpupip.compat_matrix.packages import matches, traits
from gpupip.compat_matrix.target import Target

_CUDA_TAG = re.compile(r"(?<![a-z])cu(?:da)?_?(1\d\d?|9[0-2])(?!\d)")
_TORCH_TAG = re.compile(r"torch_?([12])[._]?(\d\d?)(?!\d)(\.\d+)?")


def _tag(library: Library) -> str:
    """The CUDA that a library is one alternative for: by its name, or by what it links."""
    major = next(filter(None, map(cuda_major, library.needs)), None)
    if (match := _CUDA_TAG.search(library.path)) and match[1].startswith(str(major or "")):
        return f"cu{match[1]}"
    return f"cu{major}" if major else ""


def _torch_tag(library: Library) -> str:
    match = _TORCH_TAG.search(library.path)
    return f"{match[1]}.{match[2]}" if match else ""


def torch_alternatives(build: Build) -> set[str]:
    """The torch series that it has a library for each of, if there are several."""
    offered = set(filter(None, map(_torch_tag, build.contents.libraries)))
    return offered if len(offered) > 1 else set()


def choose_libraries(build: Build, torch: Build | None, target: Target) -> Build:
    """Of a wheel with a library for each CUDA or each torch, the part that will be loaded."""
    build = _main_part(build)
    if torch is not None and torch_alternatives(build):
        kept = [each for each in build.contents.libraries if _torch_tag(each) in ("", torch.series)]
        contents = _narrowed(build.contents, kept)
        abi = contents.torch_abi if any(map(_torch_tag, kept)) else ""
        contents = replace(
            contents, torch_abi=abi, built_for=torch.series, cxx11_abi=None, imports=frozenset()
        )
        build = replace(build, contents=contents)
    return _for_cuda(build, torch, target)


def _main_part(build: Build) -> Build:
    """Without the libraries that its main job does not need."""
    own, libraries = traits(build.name), build.contents.libraries

    def named(patterns: list[str]) -> list[Library]:
        return [e for e in libraries if any(fnmatchcase(e.path, each) for each in patterns)]

    optional = named(own.optional)
    kept = named(own.main) or [e for e in libraries if not (e.optional or e in optional)]
    if len(kept) == len(libraries):
        return build
    return replace(build, contents=_narrowed(build.contents, kept))


def _narrowed(contents: Contents, kept: list[Library]) -> Contents:
    needs = tuple(sorted({name for library in kept for name in library.needs}))
    variant = contents.variant if kept else ""
    return replace(
        contents,
        variant=variant,
        kernels=portable_kernels(kept),
        libraries=tuple(kept),
        needs=needs,
    )


def _for_cuda(build: Build, torch: Build | None, target: Target) -> Build:
    contents = build.contents
    foreign = [each for each in contents.libraries if any(map(other_backend, each.needs))]
    tags = {library: _tag(library) for library in contents.libraries if library not in foreign}
    offered = sorted(
        {tag for tag in tags.values() if tag}, key=lambda tag: (tag[:4], len(tag), tag)
    )
    named = {tags[each] for each in tags if _CUDA_TAG.search(each.path)}
    if len({tag[:4] for tag in offered}) < 2 and len(named) < 2:
        return build
    host = torch.contents if torch else None
    if (host and host.backend != "cuda") or not any(gpu.capability for gpu in target.gpus):
        # Whatever it does without CUDA cannot be told from these libraries.
        kernels = None if target.gpus else ()
        rest = replace(contents, variant="", kernels=kernels, libraries=(), needs=())
        return replace(build, contents=rest, source="only its CUDA libraries can be judged")
    cuda = host.cuda if host else target.cuda
    same_major = [tag for tag in offered if cuda and tag[2:4] == str(cuda.major)]
    no_newer = [tag for tag in same_major if cuda and tag <= cuda.tag]
    chosen = (no_newer or same_major[:1] or offered)[-1]
    kept = [library for library, tag in tags.items() if chosen.startswith(tag)]
    return replace(build, contents=replace(_narrowed(contents, kept), variant=chosen))


def judge_choice(build: Build, chosen: Build, torch: Build, *, wanted: bool) -> Iterator[Finding]:
    """Whether the wheel has a library for this very torch and CUDA. It may look for no other."""
    series, own = torch_alternatives(build), chosen.contents
    nearest = traits(build.name).nearest_cuda
    tags = filter(None, (_TORCH_TAG.search(each.path) for each in build.contents.libraries))
    releases = sorted({Version(f"{tag[1]}.{tag[2]}{tag[3]}") for tag in tags if tag[3]})
    if any(each.micro for each in releases) and series:  # so it asks for one by the whole version
        if Version(torch.version.base_version) not in releases:
            message = (
                f"{build.label} has a library for each torch from {releases[0]} to "
                f"{releases[-1]}, and none for {torch.label}"
            )
            pin = f"torch=={releases[-1]}"
            yield Finding(
                Code.NO_EXACT_LIBRARY, Verdict.FAILS, build.name, message, f"use {pin}", avoid=pin
            )
    elif series and torch.series not in series:
        # As another package's dependency, it is typically a shim that newer torches do without.
        verdict = Verdict.UNKNOWN if wanted else Verdict.RUNS
        message = f"{build.label} has a library for several torch releases, but not {torch.series}"
        yield Finding(Code.NO_EXACT_LIBRARY, verdict, build.name, message)
    elif own.variant != build.contents.variant and own.knows_cuda_minor:
        falls_back = nearest and matches(nearest, build.version)
        message = f"{build.label} has no library for CUDA {torch.contents.cuda} itself"
        if own.variant != torch.contents.variant and not falls_back:
            yield Finding(Code.NO_EXACT_LIBRARY, Verdict.UNKNOWN, build.name, message)


def lacks_kernels(finding: Finding) -> bool:
    return finding.code in (Code.NO_KERNEL, Code.FEW_KERNELS)


def kernels_excused(findings: Iterable[Finding], why: str) -> list[Finding]:
    """*findings*, with a note in place of each that says that kernels are lacking."""
    return [
        Finding(Code.OPTIONAL_LIBRARY, Verdict.RUNS, e.package, f"{e.message}; {why}", gpu=e.gpu)
        if lacks_kernels(e)
        else e
        for e in findings
    ]


def as_optional(finding: Finding, build: Build) -> Finding:
    """What a fault means for a package whose main job needs none of its libraries."""
    if finding.verdict is Verdict.RUNS or finding.code is Code.CONFLICT:
        return finding
    # Kernels for other GPUs are by design. A library that loads nowhere is a loss.
    lost = finding.verdict is Verdict.FAILS and finding.gpu is None
    return replace(
        finding,
        verdict=Verdict.DEGRADED if lost else Verdict.RUNS,
        message=f"{finding.message}; {build.name} works without its compiled code",
        fix=None,
        avoid=f"{build.name}<{build.version.public}" if lost else None,
    )
