"""The environment that a solution would leave: what it keeps, breaks, and has to take along."""

from __future__ import annotations

from dataclasses import replace
from functools import cached_property

from gpupip.codes import Code, Topic
from gpupip.compat_matrix.binding import ctypes_libraries
from gpupip.compat_matrix.build import Build
from gpupip.compat_matrix.ceilings import ceilings
from gpupip.compat_matrix.findings import Finding, Verdict, waive, worst
from gpupip.compat_matrix.inventory import Inventory
from gpupip.compat_matrix.packages import TORCH, has_entry, is_runtime, is_support, traits
from gpupip.compat_matrix.rules.clashes import common_path
from gpupip.compat_matrix.rules.frameworks import cuda_extras
from gpupip.compat_matrix.rules.linking import needs_torch
from gpupip.environment.builds import needs_cxx_exports
from gpupip.index_scrapers.project_files import Offer
from gpupip.requirement import MOST_TYPED, line_name
from gpupip.resolver.solve import Solution

_SMALL = 4 << 20


def _is_worth_reading(offer: Offer, build: Build) -> bool:
    """Whether it is small, or one of its extras has torch."""
    has_extra = TORCH in map(line_name, build.contents.requires or ())
    return has_extra or (offer.link is not None and (offer.link.size or 0) < _SMALL)


class Aftermath:
    """A solution together with what is installed beside it, and the judge's findings on both."""

    def __init__(self, solution: Solution) -> None:
        self.solution, self._session = solution, solution.session
        offer, build = solution.builds.get(TORCH, (None, None))
        self.new_torch = build if offer is not None and offer.installed is None else None
        """The torch of the solution, if it is not the installed one."""

    @cached_property
    def _concerns_gpu(self) -> bool:
        solution, session = self.solution, self._session
        if solution.search or any(is_support(n) or has_entry(n) for n in solution.builds):
            return True
        named = {n: pair for n, pair in solution.builds.items() if session.offers.is_named(n)}
        if any(cuda_extras(build, session.target) for _, build in named.values()):
            return True
        # A package may import torch without requiring it, as sageattention and coqui-tts do.
        likely = {name: pair[1] for name, pair in named.items() if _is_worth_reading(*pair)}
        read = session.with_python(likely).values() if len(named) <= MOST_TYPED else ()
        if any(map(ctypes_libraries, read)):
            return True
        uses = (use for build in read if build.python for use in build.python.imports)
        return any(traits(use.name).in_stack or has_entry(use.name) for use in uses)

    @cached_property
    def inventory(self) -> Inventory:
        """The environment as it will be, without the leftovers that the installer must remove."""
        solution, session, present = self.solution, self._session, self._session.present
        builds = dict(present.builds)
        for name, (offer, build) in solution.builds.items():
            if offer.installed is None or name not in builds:
                builds[name] = build
        torch = session.offers.kept(TORCH, ()) if self.new_torch is None else None
        if torch and any(needs_cxx_exports(e) and not e.installed for e in builds.values()):
            builds[TORCH] = session.facts.with_symbols(torch)
        after = session.inventory(builds.values(), solution.demands)
        torchs = after.support_of([TORCH], session.target) if TORCH in builds else set()
        if any(is_runtime(name) and name not in torchs for name in builds):
            for name, (offer, build) in solution.builds.items():
                if is_runtime(name) and offer.link is not None:
                    builds[name] = session.catalog.with_library_paths(offer.link, build)
        needed = after.support_of([name for name in builds if not is_support(name)], session.target)
        for name in filter(is_support, present.builds.keys() - solution.builds.keys() - needed):
            rivals = (builds[each] for each in solution.builds if is_runtime(each))
            old_compiler = traits(name).in_stack and self.new_torch is not None
            if old_compiler or any(common_path(builds[name], each) for each in rivals):
                del builds[name]
        builds, failed = session.with_python(builds), session.request.failed_imports
        return replace(after, builds=builds, site=present.site, failed_imports=failed)

    @cached_property
    def findings(self) -> list[Finding]:
        """All that the judge says of it."""
        return self._session.fleet.judge(self.inventory) if self._concerns_gpu else []

    @cached_property
    def own(self) -> list[Finding]:
        """The findings that the request answers for."""
        if not self._concerns_gpu:
            return self._broken_ceilings()
        told = (each for each in self.findings if each.verdict or not self._is_outside(each))
        return [*self._broken_pins(), *(each for each in told if each not in self.tolerated)]

    @cached_property
    def tolerated(self) -> list[Finding]:
        """The faults that were there before the request, and those that ``--no-deps`` asks for."""
        return [each for each in self.findings if each.verdict and self._stands(each)]

    @cached_property
    def verdict(self) -> Verdict:
        left = {each.package for each in self.left_behind}
        return worst([*(e for e in self.own if e.package not in left), *self.left_behind])

    def _stands(self, fault: Finding) -> bool:
        if self._session.request.no_deps and fault.code.concerns(Topic.ABSENT):
            return True
        return self._is_left_alone(fault) and any(
            (each.code, each.package) == (fault.code, fault.package)
            for each in self._session.present_faults
        )

    def _is_outside(self, finding: Finding) -> bool:
        if finding.package is None:
            return finding.code is Code.LEFTOVER_FILES
        return finding.package not in self.solution.builds

    def _is_left_alone(self, finding: Finding) -> bool:
        """Whether the request had no choice about the package that *finding* concerns."""
        if self._is_outside(finding):
            return True
        offer = self.solution.builds.get(finding.package or "", (None,))[0]
        if offer is None or offer.installed is None:
            return False
        search = self.solution.search
        protected = offer.name == TORCH and search is not None and search.protects(offer)
        mendable = finding.code is Code.UNDECLARED_REQUIREMENT
        beyond = finding.code.concerns(Topic.SYSTEM | Topic.FILES | Topic.ABSENT)
        return protected or (beyond and not mendable)

    @cached_property
    def _others(self) -> list[Build]:
        """What is installed and is no part of the solution."""
        present = self._session.present.builds
        return [present[name] for name in sorted(present.keys() - self.solution.builds.keys())]

    def harmed(self) -> list[Finding]:
        """Why some packages that the solution would keep have to be installed again."""
        kept = {offer.name for offer, _ in self.solution.builds.values() if offer.installed}
        findings = [each for each in self.findings if each.package in kept]
        files = [each for each in findings if each.code.concerns(Topic.FILES)]
        lacks = (e for e in findings if e.code is Code.MISSING_LIBRARY and e.package == TORCH)
        if fault := next((each for each in lacks if each.verdict), None):
            return files or [fault]
        return [each for each in files if each.verdict]

    @cached_property
    def companions(self) -> list[str]:
        """What is built against torch and was not asked for, if torch changes or it fails as is."""
        session, solved = self._session, self.solution.builds
        if TORCH not in solved or session.request.no_deps:
            return []
        # triton-windows follows torch although torch does not require it.
        windows = session.target.platform.startswith("win")
        names = [
            build.name
            for build in self._others
            if needs_torch(build) or (windows and traits(build.name).role == "compiler")
        ]
        site = session.present.site
        if self.new_torch is None:
            failing = {each.package for each in self.tolerated if each.verdict is Verdict.FAILS}
            private = {name for name, own in site.packages.items() if own.private} if site else ()
            names = [name for name in names if name in failing and name not in private]
        unfinished = site.unfinished if site else ()
        names += sorted(name for name in unfinished if traits(name).role == "extension")
        return [n for n in dict.fromkeys([*names, *session.request.following]) if n not in solved]

    @cached_property
    def left_behind(self) -> list[Finding]:
        """For the companions that stay. Breaking one that works today takes the user's consent."""
        session, findings = self._session, []
        for name in self.companions:
            if self.new_torch is not None:
                faults = (e for e in session.present_faults if e.package in (TORCH, name))
                present = {TORCH, name} <= session.present.builds.keys()
                works = present and worst(faults) is not Verdict.FAILS
                verdict = Verdict.FAILS if works else Verdict.RUNS
                message = f"the installed {name} has no build that runs beside "
                message, fix = message + self.new_torch.label, f"uninstall or rebuild {name}"
            elif name in session.request.following:
                message = f"an install that was cut short left {name} on another torch"
                verdict, fix = Verdict.RUNS, f"uninstall {name}, or run that command again"
            else:
                continue
            findings.append(Finding(Code.LEFT_BEHIND, verdict, name, message, fix, warn=True))
        return waive(findings, session.request.allow)

    def _broken_pins(self) -> list[Finding]:
        torch, target = self.new_torch, self._session.target
        return [
            Finding(
                Code.INSTALLED_CONFLICT,
                Verdict.RUNS,
                build.name,
                f"the installed {build.name} {build.version} requires {need}, not {torch.label}",
                warn=True,
            )
            for build in (self._others if torch else ())
            for need in build.requirements(target, TORCH)
            if torch and need.name == TORCH and not need.allows(torch.version)
        ]

    def _broken_ceilings(self) -> list[Finding]:
        """A request that never mentions the installed torch can still harm it, as with NumPy 2."""
        installed, builds = self._session.installed, self.solution.builds
        if TORCH not in installed:
            return []
        present = (Build(each.name, each.version) for each in installed.values())
        return [
            Finding(
                Code.HARMS_INSTALLED,
                Verdict.RUNS,
                need.name,
                f"the installed torch {installed[TORCH].version} needs {need}",
                "gpupip install --upgrade torch",
                warn=True,
                avoid=str(need),
            )
            for need in ceilings(present, self._session.target)
            if need.name in builds and not need.allows(builds[need.name][1].version)
        ]
