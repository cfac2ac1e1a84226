"""A wheel that links a library of another wheel, as a plugin links its host's."""

from __future__ import annotations

import posixpath
import re
from collections.abc import Iterator, Sequence

from gpupip.codes import Code
from gpupip.compat_matrix.build import Build
from gpupip.compat_matrix.findings import Finding, Verdict
from gpupip.compat_matrix.inventory import Extent, Inventory, Reason
from gpupip.compat_matrix.linkage import symbol_family
from gpupip.compat_matrix.loader import Process
from gpupip.compat_matrix.packages import is_gpu_project
from gpupip.compat_matrix.rules.libraries import kernels_excused, lacks_kernels
from gpupip.compat_matrix.rules.linking import missing_symbols
from gpupip.compat_matrix.site import Links
from gpupip.compat_matrix.target import Target
from gpupip.text import listing


def lenders(build: Build, inventory: Inventory) -> dict[str, tuple[Build, str] | None]:
    """For each library that it borrows, the wheel that is known to hold it, and the path."""
    names = sorted({name for library in build.contents.libraries for name in library.borrows})
    held = {
        posixpath.basename(path): (other, path)
        for other in (inventory.builds.values() if names else ())
        for path in (*other.contents.shared, *(each.path for each in other.contents.libraries))
    }
    return {name: held.get(name) for name in names}


def judge_borrowed(build: Build, inventory: Inventory, target: Target) -> Iterator[Finding]:
    found = lenders(build, inventory)
    if lacking := [name for name in found if found[name] is None]:
        yield from _from_the_system(build, lacking, inventory, target)
        return
    wheels = list({each[0].name: each[0] for each in found.values() if each}.values())
    if not wheels or not all(wheel.contents.offered for wheel in wheels):
        return
    unmet = build.contents.borrowed.difference(*(wheel.contents.offered for wheel in wheels))
    for wheel in wheels:
        families = set(map(symbol_family, wheel.contents.offered))
        if missing := {each for each in unmet if symbol_family(each) in families}:
            yield _out_of_step(build, wheel, missing)


def _out_of_step(build: Build, lender: Build, missing: set[str]) -> Finding:
    """Two halves of one project mostly share their versions."""
    older, newer = sorted([build, lender], key=lambda each: each.version)
    if older.version.major == newer.version.major and older.version != newer.version:
        bound = f"{newer.name}<={older.version.public}"
        fix = f"use the same release of {build.name} and {lender.name}"
    else:
        bound, fix = f"{lender.name}<{lender.version.public}", f"use another {lender.name}"
    message = missing_symbols(build, lender, missing)
    return Finding(Code.MISSING_SYMBOLS, Verdict.FAILS, build.name, message, fix, avoid=bound)


def _from_the_system(
    build: Build, names: Sequence[str], inventory: Inventory, target: Target
) -> Iterator[Finding]:
    """Libraries such as MPI's, which no wheel that was read holds."""
    site, users = inventory.site, {n: e.path for e in build.contents.libraries for n in e.borrows}
    if site is not None and build.installed:
        paths = {name: f"{site.packages[build.name].root}/{users[name]}" for name in names}
        names = [n for n in names if not Process(site).find(n, paths[n], site.disk.links(paths[n]))]
    elif inventory.extent in (Extent.PARTIAL, Extent.EXCERPT):
        return
    else:
        # A wheel that was not read is trusted with a library of its name, as pyarrow with libarrow.
        unread = " ".join(name for name, each in inventory.builds.items() if each.unopened)
        stems = {name: re.split(r"[._-]", name[3:].lstrip("_"))[0].lower() for name in names}
        names = [name for name, stem in stems.items() if not (stem and stem in unread)]
        names = [name for name in names if not (site and Process(site).find(name, "", Links()))]
    if names and not _awaits_a_sister(build, inventory, target):
        where = "nothing here provides" if site else "no wheel in the set is known to hold"
        message = f"{build.label} links {listing(names)}, which {where}"
        fix = "install that with the system's package manager, or add --allow system-library"
        is_dependency = inventory.reason(build.name, target) is Reason.DEPENDENCY
        verdict = Verdict.RUNS if is_dependency else Verdict.DEGRADED
        yield Finding(Code.SYSTEM_LIBRARY, verdict, build.name, message, fix, warn=True)


def _awaits_a_sister(build: Build, inventory: Inventory, target: Target) -> bool:
    """Whether it requires a wheel of its own project that has not been chosen yet."""
    project = build.name.partition("-")[0]
    return inventory.extent is not Extent.EXACT and any(
        need.name not in inventory.builds and not is_gpu_project(need.name)
        for need in build.requirements(target, (project, f"lib{project}"))
    )


def with_linked_kernels(
    findings: Sequence[Finding], build: Build, inventory: Inventory, target: Target
) -> list[Finding]:
    """A binding with fewer kernels than the wheel that it links is judged through that wheel."""
    lacking = any(map(lacks_kernels, findings))
    found = lenders(build, inventory) if lacking else {}
    holders = [each[0] for each in found.values() if each and _count(each[0]) > _count(build)]
    if not (holders or (None in found.values() and _awaits_a_sister(build, inventory, target))):
        return list(findings)
    rest = f"most of its kernels are in {holders[0].name if holders else 'a wheel that it links'}"
    return kernels_excused(findings, rest)


def _count(build: Build) -> int:
    return sum(count for library in build.contents.libraries for _, count in library.fatbins)
