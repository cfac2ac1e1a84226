"""Finds the smallest change of packages that mends an environment."""

from __future__ import annotations

import shutil
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

from gpupip.codes import Code, Topic
from gpupip.compat_matrix.findings import Finding, Verdict
from gpupip.compat_matrix.inventory import Inventory
from gpupip.compat_matrix.packages import TORCH, is_runtime, platform_name, traits
from gpupip.compat_matrix.rules.linking import needs_torch
from gpupip.doctor.diagnosis import Diagnosis
from gpupip.environment.distributions import Distribution
from gpupip.index_scrapers.catalog import Catalog
from gpupip.requirement import Need, line_name, parse_metadata_line, parse_pep508
from gpupip.resolver.direct import Prepare
from gpupip.resolver.plan import Plan, Refusal
from gpupip.resolver.request import Request
from gpupip.resolver.resolve import resolve

_MOST_TRIED = 3  # other releases of torch, which the indexes in use may lack


def package_faults(diagnosis: Diagnosis) -> list[Finding]:
    return [each for each in diagnosis.findings if diagnosis.is_mendable(each) and each.package]


def _names(diagnosis: Diagnosis, faults: Sequence[Finding]) -> list[str]:
    """What to ask for. torch brings its own runtime, and on Linux its own triton."""
    present, platform = diagnosis.environment.distributions, diagnosis.target.platform
    names = {str(each.package) for each in faults}
    if TORCH in present or any(each.code is Code.MISSING_TORCH for each in faults):
        names = {
            name
            for name in names
            if not is_runtime(name)
            and (
                traits(name).role != "compiler"
                or name == platform_name("triton", platform) != "triton"
            )
        } | {TORCH}
    return sorted(names)


def _through_users(diagnosis: Diagnosis, names: Sequence[str]) -> list[str]:
    """*names*, with the packages that require one of them in its place. torch stays."""
    builds, users = diagnosis.environment.builds.values(), dict[str, set[str]]()
    for build in builds:
        for need in build.requirements(diagnosis.target):
            if need.name != TORCH:
                users.setdefault(need.name, set()).add(build.name)
    return sorted({user for name in names for user in users.get(name, [name])})


def _wishes(diagnosis: Diagnosis, names: Sequence[str]) -> list[Need]:
    """What the packages that stay require of those that may move."""
    markers = diagnosis.target.markers
    lines = (
        line
        for name, each in diagnosis.environment.distributions.items()
        if name not in names and not needs_torch(diagnosis.environment.builds[name])
        for line in each.requires
        if line_name(line) in names
    )
    needs = filter(None, map(parse_metadata_line, lines))
    return [Need(n.name, n.specifier) for n in needs if n.specifier and n.applies(markers)]


def to_compile(plan: Plan) -> list[str]:
    return [pick.build.name for pick in plan.picks if pick.gpu and pick.build.from_source]


def _mends(plan: Plan, faults: Iterable[Finding]) -> bool:
    """Whether the plan is rid of one of the faults, and is known to work or is to be compiled."""
    doubts = {each.package for each in plan.findings if each.verdict >= Verdict.UNKNOWN}
    works = plan.verdict < Verdict.FAILS and doubts <= set(to_compile(plan))
    remaining = {(each.code, each.package) for each in plan.findings if each.severity != "note"}
    worst = max(each.verdict for each in faults)
    return works and any(
        (each.code, each.package) not in remaining for each in faults if each.verdict is worst
    )


@dataclass(frozen=True)
class Remedies:
    """Finds the smallest install that would mend a diagnosed environment."""

    diagnosis: Diagnosis
    base: Request
    """The user's constraints and options."""
    catalog: Catalog
    installed: Mapping[str, Distribution]
    prepare: Prepare | None = None
    surroundings: Callable[[], Inventory] | None = None

    def smallest(self) -> Plan | None:
        """The plan that moves the least: companions, then torch's build, then torch's release.

        A package that nothing mends is left out, so that it does not hold up the others. None if
        no plan is better than what is there. Raises Refusal and UnreachableError.
        """
        faults = package_faults(self.diagnosis)
        try:
            return self._mend(faults)
        except Refusal:
            names = dict.fromkeys(each.package for each in faults)
            plan, taken = None, list[Finding]()
            for name in names if len(names) > 1 else ():
                more = [*taken, *(each for each in faults if each.package == name)]
                with suppress(Refusal):
                    if better := self._mend(more):
                        plan, taken = better, more
            if plan is None:
                raise
            return plan

    def _mend(self, faults: Sequence[Finding]) -> Plan | None:
        """Where no release of a dependency works, its user may have one that does without."""
        names = _names(self.diagnosis, faults)
        try:
            return self._asking_for(names, faults)
        except Refusal:
            users = _through_users(self.diagnosis, names)
            with suppress(Refusal):
                if users != names and (plan := self._asking_for(users, faults)):
                    return plan
            raise

    def _asking_for(self, names: Sequence[str], faults: Sequence[Finding]) -> Plan | None:
        """torch is never replaced for what only degrades."""
        diagnosis = self.diagnosis
        # The resolver keeps what is installed, so it must not see what has to be installed again.
        harmed = {each.package for each in faults if each.code.concerns(Topic.FILES)}
        if any(each.code is Code.MISSING_LIBRARY for each in faults):
            harmed |= {
                each.package for each in diagnosis.findings if each.code is Code.DAMAGED_FILES
            }
        sound = {name: each for name, each in self.installed.items() if name not in harmed}
        same = (parse_pep508(f"{name}==={each.version}") for name, each in self.installed.items())
        gpu = [each for each in same if each.name in names or traits(each.name).in_stack]
        failing = any(each.verdict is Verdict.FAILS for each in faults)
        held = [each for each in gpu if each.name == TORCH and not failing]
        request = replace(
            self.base,
            needs=tuple(map(Need, names)),
            constraints=(*self.base.constraints, *held),
            preferences=(*gpu, *_wishes(diagnosis, names)),
        )
        targets = [diagnosis.target]
        try:
            plan = resolve(request, targets, self.catalog, sound, self.prepare, self.surroundings)
        except Refusal:
            if failing:
                raise
            return None
        return plan if _mends(plan, faults) else None


def remove_leftovers(paths: Iterable[Path]) -> None:
    for path in paths:
        if path.is_dir() and not path.is_symlink():
            shutil.rmtree(path)
        else:
            path.unlink(missing_ok=True)
