"""What a package's entry in ``data/packages.toml`` says, and its bytes cannot."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from fnmatch import fnmatchcase

from gpupip.codes import Code
from gpupip.compat_matrix.build import Build
from gpupip.compat_matrix.findings import Finding, Verdict
from gpupip.compat_matrix.inventory import Extent, Inventory, Reason
from gpupip.compat_matrix.packages import TORCH, matches, traits
from gpupip.compat_matrix.rules.driver import jit_cuda, supported_cuda
from gpupip.compat_matrix.rules.faults import is_within
from gpupip.compat_matrix.rules.libraries import kernels_excused, lacks_kernels
from gpupip.compat_matrix.runtime_wheels import cuda_major_of
from gpupip.compat_matrix.target import Gpu, Target
from gpupip.compat_matrix.versions import Capability
from gpupip.requirement import Need

_UNFINISHED = (Extent.PARTIAL, Extent.EXCERPT)
_GPU_EXTRA = re.compile(r"cuda|gpu|cu\d")
_FIRST_DATA_CENTRE_ONLY = Capability(9, 0)  # from Hopper on, fast paths get wheels of their own


def stub_cuda(build: Build) -> int | None:
    """The CUDA major of the wheel that an sdist only fetches; None if it is no such stub."""
    own = traits(build.name)
    if not build.from_source or own.role:
        return None
    by_version = (int(major) for major, text in own.stub.items() if matches(text, build.version))
    return next(by_version, None) or cuda_major_of(Build(build.name, build.version))


def seen_through(build: Build, target: Target) -> Build:
    """A stub with what is known of the wheel that it stands for; any other build as it is."""
    own, major = traits(build.name), stub_cuda(build)
    if major is None:
        return build
    source = f"its CUDA major alone, as it is a stub sdist that fetches a CUDA {major} wheel"
    covered = own.stub_gpus and matches(own.stub_gpus[0], build.version)
    if covered and all(is_within(gpu, own.stub_gpus[1], "") for gpu in target.gpus):
        contents = replace(build.contents, variant=f"cu{major}", kernels=())
        return replace(build, contents=contents, evidence="declared", source=source)
    contents = replace(build.contents, variant=f"cu{major}", kernels=None)
    why = f"it is a stub sdist, which fetches a CUDA {major} wheel from elsewhere when it is built"
    return replace(build, contents=contents, evidence="unknown", source=why)


def _exact_version(need: Need) -> str:
    pins = (each.version for each in need.specifier if each.operator in ("==", "==="))
    return next((pin for pin in pins if "*" not in pin), "")


def with_declared_pairing(build: Build, inventory: Inventory, target: Target) -> Build:
    """A package that pins both torch and this extension declares that the two go together."""
    if build.contents.torch_abi != "c++" or build.contents.built_for:
        return build
    pinners = {e.by for e in inventory.requirers(build.name, target) if _exact_version(e.need)}
    for edge in inventory.requirers(TORCH, target) if pinners else ():
        if edge.by in pinners and (torch := _exact_version(edge.need)):
            return replace(build, contents=replace(build.contents, built_for=torch))
    return build


def excuse_helper(
    findings: Sequence[Finding], build: Build, inventory: Inventory, target: Target
) -> list[Finding]:
    """A dependency with code for the newest chips alone is a fast path of whatever requires it,
    if that has GPU code of its own."""
    lacking = any(map(lacks_kernels, findings))
    kernels = build.contents.kernels
    if not lacking or not kernels or build.name in inventory.named:
        return list(findings)
    narrow = min(kernel.capability for kernel in kernels) >= _FIRST_DATA_CENTRE_ONLY
    framework = _framework_above(build.name, inventory, target) if narrow else None
    if framework is None:
        return list(findings)
    excuse = f"{framework} uses it only on the GPUs that it is made for"
    return kernels_excused(findings, excuse)


def _framework_above(name: str, inventory: Inventory, target: Target) -> str | None:
    above = [name]
    for lower in above:
        for edge in inventory.requirers(lower, target):
            build = inventory.builds.get(edge.by)
            if traits(edge.by).back_ends or (build and build.contents.kernels):
                return edge.by
            if edge.by not in above:
                above.append(edge.by)
    return None


def judge_entry(build: Build, inventory: Inventory, target: Target) -> Iterator[Finding]:
    """For any package, whether or not it holds GPU code."""
    own = traits(build.name)
    for name, versions in own.same_version.items():
        other = inventory.builds.get(name) if matches(versions, build.version) else None
        if other and other.version.public != build.version.public:
            message = f"{build.label} does not load beside {name} {other.version}"
            message += f", so {own.lockstep_loss}" if own.lockstep_loss else ""
            verdict = Verdict.DEGRADED if own.lockstep_loss else Verdict.FAILS
            pin = f"{name}=={build.version.public}"
            yield Finding(
                Code.VERSION_LOCKSTEP, verdict, build.name, message, f"use {pin}", avoid=pin
            )
    if not any(gpu.capability for gpu in target.gpus):
        return
    if own.for_a_gpu or own.opens:
        yield from _cpu_package(build, inventory, target)
    for gpu in target.gpus if own.back_ends else ():
        yield from _default_back_end(build, gpu, target)


def _holds_gpu_code(build: Build) -> bool:
    contents = build.contents
    opens = any(each.opens for each in contents.libraries)
    return contents.kernels != () or contents.backend not in ("", "cpu") or opens


def cuda_extras(build: Build, target: Target) -> list[str]:
    """The extras that bring a CUDA wheel of its own project, as ``openmm[cuda13]`` does."""
    return [
        extra
        for extra in sorted(filter(_GPU_EXTRA.match, build.extras), reverse=True)
        if any(build.requirements(target, f"{build.name}-cu", frozenset([extra])))
    ]


def judge_unused_extra(build: Build, inventory: Inventory, target: Target) -> Iterator[Finding]:
    """A package whose GPU code is in a wheel of its own project, which only an extra brings."""
    if build.name not in inventory.named or inventory.extent in _UNFINISHED:
        return
    if _holds_gpu_code(build) or not any(gpu.capability for gpu in target.gpus):
        return
    prefix, extras = f"{build.name}-cu", cuda_extras(build, target)
    chosen = inventory.extras.get(build.name) or any(e.startswith(prefix) for e in inventory.builds)
    if extras and not chosen:
        fix = "for CUDA, ask for " + " or ".join(f"{build.name}[{each}]" for each in extras)
        message = f"{build.label} has no CUDA code without an extra"
        yield Finding(Code.CPU_PACKAGE, Verdict.RUNS, build.name, message, fix, warn=True)


def _cpu_package(build: Build, inventory: Inventory, target: Target) -> Iterator[Finding]:
    """A plain name that stands for the CPU build."""
    own, extent = traits(build.name), inventory.extent
    if (_holds_gpu_code(build) and not own.same_files) or extent in _UNFINISHED:
        return
    if not own.gpu_builds:
        message = f"{build.label} is the CPU build: it has no CUDA code on {target.platform}"
        if build.from_source:
            message = f"{build.label} is a source release, which takes a CUDA toolkit to compile"
        is_own = own.opens or inventory.reason(build.name, target) is not Reason.DEPENDENCY
        if is_own and (build.evidence == "measured" or build.from_source):
            fix = own.for_a_gpu or None
            yield Finding(Code.CPU_PACKAGE, Verdict.RUNS, build.name, message, fix, warn=True)
        return
    for rival in (name for name in inventory.builds if name in own.same_files):
        yield from _same_files(build, rival, inventory)
    if any(fnmatchcase(name, each) for name in inventory.builds for each in own.gpu_builds):
        return
    extras = inventory.extras.get(build.name, frozenset())
    lost = sorted(filter(_GPU_EXTRA.search, extras - build.extras))
    if lost and build.contents.requires is not None:
        message = f"{build.label} has no extra named {lost[0]}, so it would use only the CPU"
        yield Finding(Code.CPU_PACKAGE, Verdict.FAILS, build.name, message, own.for_a_gpu)
    elif (
        inventory.reason(build.name, target) is not Reason.DEPENDENCY and not extras & build.extras
    ):
        message = f"{build.label} is the CPU build"
        yield Finding(Code.CPU_PACKAGE, Verdict.RUNS, build.name, message, own.for_a_gpu, warn=True)


def _same_files(build: Build, rival: str, inventory: Inventory) -> Iterator[Finding]:
    """gpupip installs the GPU build last, and in an environment the files show who won."""
    if inventory.site is None and not inventory.makes_findable:
        message = f"{build.name} and {rival} write to the same files, and the later install wins"
        fix = f"afterwards run 'pip install --force-reinstall --no-deps {rival}'"
        yield Finding(Code.OVERWRITTEN_FILES, Verdict.DEGRADED, rival, message, fix)


def _default_back_end(build: Build, gpu: Gpu, target: Target) -> Iterator[Finding]:
    """Whether a server starts without being told which attention kernels to use."""
    own, device = traits(build.name), gpu.capability
    chosen = next((each for each in own.back_ends if is_within(gpu, *each["gpus"])), None)
    if chosen is None or device is None:
        return
    start = f"on {gpu}, the server of {build.label}"
    default = f"its default back end, {chosen['name']}"
    fatbins = [
        build.contents.fitting(kernels, device)
        for library in build.contents.libraries
        if fnmatchcase(library.path, chosen.get("library", ""))
        for kernels, _ in library.fatbins
    ]
    needed = (jit_cuda(fitting, build.contents) for fitting in fatbins if fitting)
    supported = supported_cuda(target)
    loading = [cuda for cuda in needed if not (cuda and supported and cuda > supported)]
    if fatbins and not loading:
        option = next(
            text for each, text in own.other_back_end.items() if matches(each, build.version)
        )
        message = f"{start} does not start with {default}: no code of it loads with this driver"
        fix = f"start it with {option}"
        yield Finding(Code.DEFAULT_BACK_END, Verdict.DEGRADED, build.name, message, fix, gpu.arch)
    else:
        message = f"{start} starts with {default}{chosen.get('given', '')}"
        yield Finding(Code.DEFAULT_BACK_END, Verdict.RUNS, build.name, message, gpu=gpu.arch)
