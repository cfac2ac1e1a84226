"""What an import that was really tried, and failed, says of a set."""

from __future__ import annotations

import re
from collections.abc import Iterator

from gpupip.codes import Code
from gpupip.compat_matrix import providers
from gpupip.compat_matrix.failed_import import FailedImport, Role
from gpupip.compat_matrix.findings import Finding, Verdict
from gpupip.compat_matrix.inventory import Inventory
from gpupip.compat_matrix.matrix import Matrix
from gpupip.compat_matrix.packages import is_support, load_data
from gpupip.compat_matrix.python_names import missing
from gpupip.compat_matrix.target import Target
from gpupip.requirement import line_name
from gpupip.text import listing

_ABSENT_LIBRARY = re.compile(r"([\w+.-]+\.so[\d.]*): cannot open shared object")
_FROM_A_WHEEL = re.compile(r"lib(cu(?!da\.so|ps|rl)|nv(?!idia|cuvid)|nccl|torch|c10)")


def judge_imports(inventory: Inventory, target: Target, matrix: Matrix) -> Iterator[Finding]:
    """Each failure stands for as long as the packages that it involves stay as they were."""
    for failure in inventory.failed_imports:
        if failure.user in inventory.builds:
            finding = _out_of_time(failure) or _lack_of_the_system(failure, target)
            finding = finding or _fault(failure, inventory, target, matrix)
            now = {name: build.version for name, build in inventory.builds.items()}
            if all(now.get(n) == failure.versions.get(n) for n in (failure.user, *finding.related)):
                yield finding


def _out_of_time(failure: FailedImport) -> Finding | None:
    if not failure.timed_out:
        return None
    return Finding(
        Code.IMPORT_UNPROVED,
        Verdict.UNKNOWN if failure.role else Verdict.RUNS,
        failure.package,
        f"'import {failure.module}' did not end: {failure.error}",
        "give it longer with 'gpupip doctor --run --run-timeout SECONDS', "
        f"or accept that with --allow {Code.IMPORT_UNPROVED}",
        warn=True,
    )


def _lack_of_the_system(failure: FailedImport, target: Target) -> Finding | None:
    """A driver, a display, a network or a system library may well be there when it is used."""
    library = _ABSENT_LIBRARY.search(failure.said)
    fix = None
    for entry in load_data("system.toml")["lack"]:
        applies = not (entry.get("without-gpu") and (failure.missing or target.local))
        if applies and re.search(entry["says"], failure.said):
            fix, vendor = entry["fix"], entry.get("vendor")
            if vendor and target.gpus and all(gpu.vendor != vendor for gpu in target.gpus):
                return _other_hardware(failure, entry["serves"], target)
            break
    if fix is None and library and not _FROM_A_WHEEL.match(library[1]):
        fix = f"install the system package that has {library[1]}"
    if fix is None:
        return None
    message = f"'import {failure.module}' could not be proved here: {failure.error}"
    return Finding(Code.IMPORT_UNPROVED, Verdict.RUNS, failure.package, message, fix, warn=True)


def _other_hardware(failure: FailedImport, serves: str, target: Target) -> Finding:
    """No system package would make it run: the library is that of another maker's devices."""
    return Finding(
        Code.WRONG_BACKEND,
        Verdict.FAILS if failure.role else Verdict.RUNS,
        failure.user,
        f"{failure.user} is for {serves}, not {listing(target.gpus)}: {failure.error}",
        f"go without {failure.user}",
        warn=not failure.role,
    )


def _additions(failure: FailedImport, inventory: Inventory, target: Target) -> list[str]:
    """The provider of the module that is missing, or else what the error says to install."""
    builds, top = inventory.builds, failure.missing.partition(".")[0]
    if top and failure.provider:
        return []
    if top and (provider := providers.provider(top, builds[failure.user], target)):
        return [provider]
    names = dict.fromkeys([failure.user, failure.provider, failure.package])
    users = [builds[name] for name in names if name in builds]
    if top:  # a dependency may leave it to the extras of the package that it serves
        stated = (providers.from_extras(top, each, target) for each in users)
        if need := next(filter(None, stated), None):
            return [str(need)]
    if not (top or failure.error.startswith(("ImportError", "ModuleNotFoundError"))):
        return []
    return providers.advised(failure.said, users, failure.versions, target)


def _fault(failure: FailedImport, inventory: Inventory, target: Target, matrix: Matrix) -> Finding:
    user, top = inventory.builds[failure.user], failure.missing.partition(".")[0]
    removal = missing(failure.missing, failure.versions, matrix) if failure.provider else None
    add = _additions(failure, inventory, target)
    related = [*map(line_name, add)] or [failure.provider]
    if not any(related):  # any of them may have changed, or have ceased to bring something along
        needs = inventory.requirements(user, target)
        related = [need.name for need in needs if not is_support(need.name)]
    # A script may well be meant for those who chose an extra, as that of rembg is.
    optional = bool(add) and providers.from_extras(line_name(add[0]), user, target) is not None
    essential = failure.role > (Role.SCRIPT if optional else Role.OPTIONAL)
    where = "" if failure.user == failure.package else f" in {user.label}"
    fix = f"add {listing(add)}" if add else f"use {removal.bound}" if removal else None
    if fix is None and top and not failure.provider:
        fix = f"install the project that provides {top}; the manual of {user.name} should name it"
    return Finding(
        Code.IMPORT_FAILED,
        Verdict.FAILS if essential else Verdict.RUNS,
        failure.user,
        f"'import {failure.module}' fails{where}: {failure.error}",
        fix,
        warn=not essential,
        avoid=removal.bound if removal else None,
        add=tuple(add),
        related=tuple(dict.fromkeys(related)),
    )
