"""When a finding no longer counts against a set, given what a command knows beyond the judge."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Mapping
from dataclasses import replace

from gpupip.codes import Code, Topic
from gpupip.compat_matrix.build import Build
from gpupip.compat_matrix.findings import Finding, Verdict, waive
from gpupip.text import listing


def there_before(faults: Iterable[Finding]) -> list[Finding]:
    """A request does not answer for a fault that it found and left alone."""
    return [
        replace(each, verdict=Verdict.RUNS, warn=True, message=f"{each.message}; it is kept")
        for each in faults
    ]


def on_another_gpu(faults: Iterable[Finding], fix: str) -> list[Finding]:
    """Nor for one on a GPU that it did not name."""
    return [replace(each, verdict=Verdict.RUNS, warn=True, fix=fix) for each in faults if each.gpu]


def before_compiling(findings: Iterable[Finding], compiled: Collection[str]) -> list[Finding]:
    """What a build will hold is no reason to stop, since its wheel is judged in turn."""
    return [
        replace(each, verdict=Verdict.RUNS, fix="its wheel is judged before it is installed")
        if each.code is Code.UNKNOWN_BUILD and each.package in compiled
        else each
        for each in findings
    ]


def preloaded(findings: Iterable[Finding], again: Iterable[Finding]) -> list[Finding]:
    """*again* is the judgement with the libraries preloaded, which changes only who finds them."""
    others = [each for each in findings if each.code is not Code.HIDDEN_LIBRARY]
    return [*others, *(each for each in again if each.code is Code.HIDDEN_LIBRARY)]


def never_read(
    findings: Iterable[Finding], unopened: Iterable[str], allowed: Collection[str]
) -> list[Finding]:
    """A wheel that was to be read later is a doubt where pip or uv will install it instead."""
    message = f"the libraries of {listing(unopened)} could not be read, and may hold GPU code"
    unread = Finding(Code.NOT_READ, Verdict.UNKNOWN, None, message, "leave out --offline")
    others = [each for each in findings if each.code is not Code.NOT_READ]
    return [*others, *waive([unread], allowed)]


def after_running(findings: Iterable[Finding], proven: Collection[str]) -> list[Finding]:
    """A run settles what was unknown. A fault stands, since a few ops do not cover a package."""
    return [
        replace(each, verdict=Verdict.RUNS, message=f"{each.message}; it ran", fix=None)
        if each.verdict is Verdict.UNKNOWN and each.package in proven
        else each
        for each in findings
    ]


def behind_a_broken_driver(findings: Iterable[Finding]) -> list[Finding]:
    """The GPU is there, though it cannot be named."""
    return [each for each in findings if each.code is not Code.NEEDS_GPU]


def after_an_error(finding: Finding, verdict: Verdict) -> Finding:
    """An error that a program really raised, with that *verdict*, settles what was in doubt."""
    if finding.verdict is not Verdict.UNKNOWN:
        return replace(finding, verdict=max(finding.verdict, verdict))
    fix = finding.fix if finding.code is Code.MIXED_CUDA else None
    return replace(finding, verdict=verdict, fix=fix)


def beside_faults(findings: Iterable[Finding], failing: Collection[str | None]) -> list[Finding]:
    """Of a package that an error shows to fail, only other faults are news."""
    return [
        each
        for each in findings
        if each.verdict is Verdict.FAILS
        or not (each.package in failing or (failing and each.code is Code.MINIMUM_DRIVER))
    ]


def if_from_pypi(finding: Finding) -> Finding:
    """A bare ``xformers 0.0.35`` is judged as PyPI's, but may be that of torch's own channel."""
    message = f"if it is PyPI's, {finding.message}; the paste does not show which build it is"
    fix = f"add the output of 'python -m {finding.package}.info'"
    return replace(finding, verdict=Verdict.UNKNOWN, message=message, fix=fix)


def for_any_release(findings: Iterable[Finding], package: str) -> list[Finding]:
    """Of a build without a version, only what its kernels and its torch show."""
    return [
        each
        for each in findings
        if each.package in (package, None)
        and (each.code.concerns(Topic.GPU_CODE | Topic.PAIRING) or each.code is Code.PTX_TOO_OLD)
    ]


def for_any_gpu(findings: Iterable[Finding], builds: Mapping[str, Build]) -> list[Finding]:
    """A GPU stood in for an unknown one. A CPU build is no fault where there is none."""
    kept = []
    for each in findings:
        if each.code is Code.CPU_BUILD and each.package:
            message = f"{builds[each.package].label} is a CPU build"
            kept.append(replace(each, verdict=Verdict.UNKNOWN, message=message, gpu=None))
        elif not each.gpu and each.code not in (Code.MINIMUM_DRIVER, Code.NEEDS_GPU):
            kept.append(each)
    return kept


def for_any_driver(findings: Iterable[Finding]) -> list[Finding]:
    """The GPU's last driver was assumed. That a CUDA has dropped the GPU is said without it."""
    return [each for each in findings if each.code is not Code.DRIVER_TOO_OLD]
