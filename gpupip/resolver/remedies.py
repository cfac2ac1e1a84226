"""Turns each finding into changes of the request that may remove it, the least change first.

A remedy moves the package at fault or what provides for it, and nothing else.
"""

from __future__ import annotations

from bisect import bisect_left
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from functools import cache, partial
from itertools import chain, islice

from packaging.specifiers import SpecifierSet
from packaging.version import Version

from gpupip.codes import Code, Topic
from gpupip.compat_matrix.build import Build
from gpupip.compat_matrix.findings import Finding, Verdict
from gpupip.compat_matrix.judge import is_gpu_build
from gpupip.compat_matrix.packages import TORCH, is_runtime, traits
from gpupip.compat_matrix.runtime_wheels import cuda_major_of
from gpupip.index_scrapers.project_files import Offer
from gpupip.requirement import Need, parse_pep508
from gpupip.resolver.aftermath import Aftermath
from gpupip.resolver.demands import Demand
from gpupip.resolver.solve import MOST_RELEASES_BEHIND, releases_behind
from gpupip.resolver.stack import StackSearch

TORCH_MINORS_FOR_A_DOUBT = 2
"""How far torch goes back for a fault that is only probable, or only degrades."""
_SERIES_FOR_A_RECENT_TORCH = 4
_MOST_OLDER_GPU_WHEELS = 4  # each may take hundreds of megabytes to read
_MOST_OLDER_RELEASES = 128


@dataclass(frozen=True)
class Remedy:
    """One change of the request."""

    fault: Finding | None = None
    demands: tuple[Demand, ...] = ()
    constraints: tuple[Need, ...] = ()
    afresh: frozenset[str] = frozenset()
    """Installed packages that may not be kept. The same versions are preferred."""
    cuda_major: int | None = None
    wheels_only: frozenset[str] = frozenset()
    holds: tuple[Need, ...] = ()
    """Constraints while it is tried, which keep its cost down and do not bind a later remedy."""
    alone: bool = False
    """It is worth having only if what it asks for requires no further package."""
    must_add: bool = False
    """It is of use only if it brings a package that was not there."""
    must_cure: bool = False
    """It takes another release of the package at fault, which has to be rid of the fault."""

    @property
    def moves_torch(self) -> bool:
        return any(each.name == TORCH and each.kind == "bound" for each in self.demands)

    @property
    def suits_one_torch(self) -> bool:
        """Whether it has to be worked out again beside another torch."""
        return bool(self.fault and (self.fault.add or self.fault.code is Code.MIXED_CUDA))


def same_fault(one: Finding, other: Finding) -> bool:
    alike = (one.code, one.package, one.related) == (other.code, other.package, other.related)
    return alike and other.verdict >= one.verdict and other.severity != "note"


def needed(after: Aftermath) -> Iterator[Remedy]:
    """For what keeps the set from working. Each is taken if it resolves."""
    session = after.solution.session
    if harmed := after.harmed():
        yield Remedy(afresh=frozenset(str(each.package) for each in harmed))
    if session.request.no_deps:
        return
    yield from _companions(after)
    for fault in after.own:
        if fault.verdict is Verdict.FAILS and fault.avoid:
            yield from _other_releases(after, fault, ())
        elif fault.verdict is Verdict.FAILS and fault.code is Code.IMPORT_FAILED and not fault.add:
            yield from _of_one_time(after, fault)
    for fault in (*after.own, *after.tolerated):
        name = fault.package or ""
        # A package that also works on the CPU gets its libraries only if the user asked for it.
        wanted = not traits(name).cpu_fallback or session.offers.is_named(name)
        if fault.verdict and wanted and (fault in after.own or name in after.solution.builds):
            if fault.add:
                yield _addition(after, fault)
                if fault.code in (Code.UNDECLARED_REQUIREMENT, Code.IMPORT_FAILED):
                    yield _addition(after, fault, [*map(_without_a_bound, fault.add)])
            elif fault.code is Code.MIXED_CUDA:
                yield from _one_cuda(after, fault)


def worthwhile(after: Aftermath, first: Aftermath) -> Iterator[Remedy]:
    """For lesser faults. Each is taken only if the set is then no worse in any other way.

    *first* is the set before any of them was taken, from which their cost is counted.
    """
    solution, session = after.solution, after.solution.session
    if session.request.no_deps:
        return
    yield from _recent_torch(after)
    for fault in sorted(after.own, key=lambda each: -each.verdict):
        if fault.verdict is Verdict.FAILS or fault.severity == "note":
            continue
        probable = not fault.verdict and fault.code is not Code.HARMS_INSTALLED
        seen = fault.code is Code.IMPORT_FAILED
        if probable and not (seen or session.offers.is_named(fault.package or "")):
            continue
        if fault.avoid:
            provider = parse_pep508(fault.avoid).name
            if traits(provider).in_stack and fault in solution.stack.findings:
                continue  # the search for the stack has weighed it
            holds = [*_torch_hold(first if traits(provider).in_stack else after, provider)]
            holds += _floors(after, provider) if probable else ()
            yield from _other_releases(after, fault, tuple(holds))
        elif fault.add and probable:
            holds = [*_torch_hold(after, ""), *_floors(after, "")]
            # An import that may never run is no reason to bring a framework, as old diffusers' jax.
            alone = fault.code is Code.UNDECLARED_REQUIREMENT
            yield replace(_addition(after, fault), holds=tuple(holds), alone=alone)


def _torch_hold(after: Aftermath, provider: str) -> Iterator[Need]:
    """A lesser fault costs torch a little, and never replaces the installed one."""
    torch = after.solution.torch
    if torch is None:
        installed = after.solution.session.installed.get(TORCH)
        yield from [parse_pep508(f"{TORCH}==={installed.version}")] if installed else []
    elif traits(provider).in_stack and not torch.installed:
        yield _at_least(torch, TORCH_MINORS_FOR_A_DOUBT)
    else:
        yield parse_pep508(f"{TORCH}==={torch.version}")


def _floors(after: Aftermath, provider: str) -> Iterator[Need]:
    """For a probable fault nothing goes back that was named, nor anything but its provider."""
    is_named = after.solution.session.offers.is_named
    for offer in (choice.offer for choice in after.solution.choices):
        follows = offer.name == provider or traits(provider).in_stack or is_runtime(offer.name)
        if is_named(offer.name) or not follows:
            yield parse_pep508(f"{offer.name}>={offer.version.public}")


def _at_least(build: Build, minors_back: int) -> Need:
    major, minor = build.version.major, max(0, build.version.minor - minors_back)
    return parse_pep508(f"{build.name}>={major}.{minor}")


def _companions(after: Aftermath) -> Iterator[Remedy]:
    """When torch moves, take along what is installed and built against it."""
    names, afresh = after.companions, frozenset[str]()
    holds: tuple[Need, ...] = ()
    if names and after.new_torch is None:
        # Mending what the user did not ask for is no reason to replace torch.
        holds = tuple(_torch_hold(after, ""))
        harmed = (each for each in after.tolerated if each.code.concerns(Topic.FILES))
        afresh = frozenset(str(each.package) for each in harmed) - {TORCH}
    for group in [names, *([name] for name in names)] if names else ():
        demands = tuple(Demand(Need(name), "installed") for name in group)
        yield Remedy(demands=demands, holds=holds, afresh=afresh)


def _demand(after: Aftermath, fault: Finding, text: str, *, added: bool = False) -> Demand:
    shallow = not (added or after.solution.session.request.closure)
    by = None if fault.code is Code.HARMS_INSTALLED else after.inventory.builds[str(fault.package)]
    return Demand(parse_pep508(text), "added" if added else "bound", by, shallow, because=fault)


def _addition(after: Aftermath, fault: Finding, instead: Iterable[str] = ()) -> Remedy:
    texts = instead or fault.add
    if fault.code is Code.IMPORT_FAILED and not instead:
        # An import stops at the first module that it lacks. The reading has seen the others.
        seen = (each for each in after.own if each.code is Code.UNDECLARED_REQUIREMENT)
        texts = next((each.add for each in seen if fault.add[0] in each.add), texts)
    return Remedy(fault, tuple(_demand(after, fault, text, added=True) for text in texts))


def _without_a_bound(text: str) -> str:
    """Nobody asked for the extra that states the bound, so it is no reason to refuse."""
    return str(replace(parse_pep508(text), specifier=SpecifierSet()))


def _other_releases(after: Aftermath, fault: Finding, holds: tuple[Need, ...]) -> Iterator[Remedy]:
    """A newer release of an installed package; another provider; an older release."""
    solution, name, bound = after.solution, str(fault.package), parse_pep508(str(fault.avoid))

    def remedy(text: str) -> Remedy:
        demand = _demand(after, fault, text)
        offer = solution.builds.get(demand.name, (None,))[0]
        # A release that is old enough to lack a wheel seldom builds.
        has_wheel = offer is not None and not offer.from_source
        compiled = traits(demand.name).from_source
        wheels_only = frozenset([demand.name] if has_wheel and not compiled else [])
        must_cure = demand.name == name
        return Remedy(fault, (demand,), wheels_only=wheels_only, holds=holds, must_cure=must_cure)

    movable = fault.verdict and not traits(name).in_stack
    build = after.inventory.builds[name] if movable else None
    if build and build.installed and name != bound.name:
        yield remedy(f"{name}>{build.version.public}")
    yield remedy(str(bound))
    # A release from before the provider's change is no better suited to what came after it.
    wants_newer = any(each.operator in (">", ">=", "~=") for each in bound.specifier)
    goes_back = build and name in solution.builds and (wants_newer or name == bound.name)
    if goes_back and (older := _newest_without(after, fault, solution.builds[name][0])):
        yield remedy(f"{name}<={older.public}")


def _newest_without(after: Aftermath, fault: Finding, offer: Offer) -> Version | None:
    """The newest earlier release that is free of *fault*, if it came in at one point."""
    session, inventory, name = after.solution.session, after.inventory, offer.name
    gpu = is_gpu_build(inventory.builds[name])
    asked = [each for each in session.roots() if each.name == name]
    wheels = (e for e in session.offers.available(name, asked) if not e.from_source)
    earlier = {each.version: each for each in wheels if each.version < offer.version}
    older = list(islice(earlier.values(), _MOST_OLDER_GPU_WHEELS if gpu else _MOST_OLDER_RELEASES))

    def is_free(look: Callable[[Offer], Build], other: Offer) -> bool:
        swapped = replace(inventory, builds={**inventory.builds, name: look(other)})
        return not any(same_fault(fault, each) for each in session.fleet.judge(swapped))

    def read(other: Offer) -> Build:
        build = session.facts.examined(other, named=True)
        return session.with_python({**inventory.builds, name: build})[name]

    # Where the metadata shows the fault, no wheel has to be read.
    shown = not gpu and not is_free(session.facts.described, offer)
    free = cache(partial(is_free, session.facts.described if shown else read))
    steps = [2**n - 1 for n in range(len(older).bit_length())] + [len(older) - 1]
    end = next((index for index in steps if older and free(older[index])), None)
    if end is None:
        return None
    return older[bisect_left(older, True, (end + 1) // 2, end, key=free)].version


def _of_one_time(after: Aftermath, fault: Finding) -> Iterator[Remedy]:
    """For a failure whose cause is not on record: releases that were current together."""
    session, builds, name = after.solution.session, after.inventory.builds, str(fault.package)

    lacks = fault.fix is not None  # a module, which only a package that comes along can bring

    def days(project: str) -> dict[Version, str]:
        """The day of each release that has a wheel, or is the present one, newest first."""
        present, offers = builds[project].version.public, session.offers.available(project, [])
        usable = (e for e in offers if not e.from_source or e.version.public == present)
        return {e.release: e.link.uploaded[:10] for e in usable if e.link and e.link.uploaded}

    def day_of(project: str) -> str:
        return days(project).get(Version(builds[project].version.public), "")

    def as_of(project: str, day: str) -> str | None:
        """A bound, if the project has gone on to another series since then."""
        releases, present = days(project), builds[project].version
        if not day:
            return None
        # What came out over a year before is no contemporary, as where the next had no wheels.
        earliest = f"{int(day[:4]) - 1}{day[4:]}"
        recent = [each for each in releases if releases[each] >= earliest]
        then = next((e for e in recent if releases[e] <= day), min(recent, default=None))
        moved = then and then.release[:2] < present.release[:2]
        return f"{project}<={then}" if moved else None

    def remedy(*texts: str) -> Remedy:
        demands = tuple(_demand(after, fault, text) for text in texts)
        names = frozenset(each.name for each in demands)
        return Remedy(fault, demands, wheels_only=names, must_cure=name in names, must_add=lacks)

    others = [each for each in fault.related if each in builds]
    if not traits(name).in_stack:
        yield remedy(f"{name}>{builds[name].version.public}")
    bounds = {each: bound for each in others if (bound := as_of(each, day_of(name)))}
    ordinary = [bound for each, bound in bounds.items() if not traits(each).in_stack]
    # torch is the costliest to replace, and so comes last.
    for group in [ordinary, *([each] for each in ordinary), [*bounds.values()]]:
        yield from [remedy(*group)] if group else []
    if len(others) == 1 and not traits(name).in_stack:
        if not traits(others[0]).in_stack:
            yield remedy(f"{others[0]}>{builds[others[0]].version.public}")
        if bound := as_of(name, day_of(others[0])):
            yield remedy(bound)
    if not (traits(name).in_stack or lacks):
        yield remedy(f"{name}<{builds[name].series}")  # the release itself may be broken


def _one_cuda(after: Aftermath, clash: Finding) -> Iterator[Remedy]:
    """Without one wheel of the two, then without the other. torch is the first to give way."""
    session, builds = after.solution.session, after.inventory.builds
    second, first = clash.related
    torch = [TORCH] if TORCH in builds else []
    torchs = session.inventory(builds.values(), ()).support_of(torch, session.target)
    order = [(first, second), (second, first)]
    if first not in torchs and first in session.installed:
        order.reverse()
    for barred, kept in order:
        needed_by_another = barred in session.installed and barred not in after.solution.builds
        if not needed_by_another:
            major = cuda_major_of(builds[kept]) if kept in builds else None
            yield Remedy(clash, constraints=(parse_pep508(f"{barred}<0"),), cuda_major=major)


def _recent_torch(after: Aftermath) -> Iterator[Remedy]:
    """A slightly older GPU wheel, where the newest runs only beside a far older torch.

    A torch from before NVIDIA's current wheels clashes with nobody's, so the search ends there.
    """
    search, torch = after.solution.search, after.new_torch
    if search is None or not search.outside or torch is None:
        return
    alone = StackSearch(
        search.session, [*search.demands, Demand.any_of(TORCH)], (), search.tolerance
    )
    torches: Iterable[Offer] = filter(None, chain.from_iterable(alone.torch_groups()))
    newest = next((e.version for e in torches if next(alone.complete(e), None)), torch.version)
    if releases_behind(torch.version, newest) > MOST_RELEASES_BEHIND:
        floor = f"{torch.version.major}.{torch.version.minor + MOST_RELEASES_BEHIND + 1}"
        holds = tuple(_at_least(each, _SERIES_FOR_A_RECENT_TORCH) for each in search.outside)
        demand = Demand(parse_pep508(f"{TORCH}>={floor}"), "bound")
        yield Remedy(demands=(demand,), constraints=holds)
