"""Puts what a file installs before the judge, for each of its variants and each target."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from gpupip.checker.predicting.hints import is_ordinary, name_suggests_gpu
from gpupip.checker.predicting.picks import Installation
from gpupip.checker.predicting.predictor import Predictor
from gpupip.checker.predicting.search import exact_version
from gpupip.checker.report import Problem
from gpupip.codes import Code, Topic
from gpupip.compat_matrix.build import Build
from gpupip.compat_matrix.findings import Finding, Verdict
from gpupip.compat_matrix.inventory import Edge, Extent, Inventory
from gpupip.compat_matrix.judge import judge, judged_by_version
from gpupip.compat_matrix.matrix import Matrix
from gpupip.compat_matrix.packages import TORCH, is_runtime, traits
from gpupip.compat_matrix.platforms import PLATFORMS
from gpupip.compat_matrix.rules.linking import cxx_imports
from gpupip.compat_matrix.target import Target
from gpupip.environment import links
from gpupip.errors import InputError, UnreachableError, UsageError
from gpupip.index_scrapers.catalog import Catalog
from gpupip.index_scrapers.links import Link
from gpupip.index_scrapers.project_files import machine_key
from gpupip.lockfiles.model import Document, Option, Selection, Variant, named
from gpupip.lockfiles.project_python import pinned_python
from gpupip.requirement import MOST_TYPED, Location, Need
from gpupip.text import listing
from gpupip.urls import local_path

_PYTHONS = range(8, 16)
_OLD_PYTHONS: tuple[tuple[int, ...], ...] = ((3, 7), (3, 6))
_RECENT_GLIBC = (2, 39)
_NAMES_SHOWN = 8
_BEYOND_PINS = (Code.HIDDEN_LIBRARY, Code.BUILD_ISOLATION)


@dataclass(frozen=True)
class VariantCase:
    """One variant on one target."""

    target: Target
    selection: Selection
    installation: Installation


def is_mendable(problem: Problem) -> bool:
    """Whether other requirements could remove it."""
    finding = problem.finding
    beyond = finding.code.concerns(Topic.UNSEEN) or finding.code in _BEYOND_PINS
    return bool(finding.verdict and finding.package and (finding.add or not beyond))


def label(variant: Variant) -> str:
    return ", ".join(map(str, sorted(variant)))


def gpu_builds(case: VariantCase) -> tuple[Build, ...]:
    builds = [_compiled(pick.build, case) for pick in case.installation.picks.values() if pick.gpu]
    return tuple(sorted(builds, key=lambda build: (build.name != TORCH, build.name)))


def _compiled(build: Build, case: VariantCase) -> Build:
    """An sdist of the stack is judged by what compiling it is declared to give."""
    if not (build.from_source and traits(build.name).in_stack):
        return build
    from gpupip.compat_matrix.from_source import planned_build

    torch = case.installation.picks.get(TORCH) if build.name != TORCH else None
    return planned_build(build, torch.build if torch else None, [case.target])


def inventory_of(case: VariantCase) -> Inventory:
    """What the file installs on the case's target."""
    installation, selection = case.installation, case.selection
    picks = installation.picks
    # Where a torch is asked for and cannot be seen, that has been said; it is not missing.
    hidden = any(each.package == TORCH and each.verdict for each, _ in installation.remarks)
    extent = Extent.EXACT if selection.locked else Extent.RESOLVED
    preinstalled = picks[TORCH].preinstalled if TORCH in picks else TORCH in selection.provided
    if (hidden and TORCH not in picks) or preinstalled:
        extent = Extent.PARTIAL
    locked = (
        Edge(name, Need(other))
        for name, pick in picks.items()
        for other in (pick.entry and pick.entry.depends) or ()
    )
    # A line such as nvidia-cublas-cu12==12.* names no one version, and yet brings its libraries.
    needs = (entry.need for entry in selection.entries)
    loose = (Edge("", need) for need in needs if is_runtime(need.name) and need.name not in picks)
    extras: dict[str, frozenset[str]] = {}
    for need in (*(e.need for e in selection.entries), *(e.need for e in installation.edges)):
        extras[need.name] = need.extras.union(extras.get(need.name, ()))
    return Inventory(
        {n: _compiled(p.build, case) for n, p in picks.items()},
        extent,
        edges=(*locked, *loose, *installation.edges),
        extras=extras,
        overridden=frozenset(need.name for need in selection.overrides),
        image=selection.image,
        from_file=True,
        preloaded=_preloaded(selection),
    )


def _preloaded(selection: Selection) -> dict[str, set[str]]:
    """What gpupip's own wheel loads, if the file installs one and it is there."""
    for need in (each.need for each in selection.entries if each.need.name == links.CARRIED):
        if need.url and need.url.startswith("file:"):
            return links.preloaded_by_wheel(local_path(need.url))
        if need.location and (version := exact_version([need])):
            beside, name = Path(need.location.path).parent, links.carried_filename(str(version))
            places = (beside / links.CARRIED_FOLDER / name, beside / name)
            return next(filter(None, map(links.preloaded_by_wheel, places)), {})
    return {}


def read_python(case: VariantCase, catalog: Catalog) -> None:
    """Give the case's picks their Python readings. A long file's lines were not each typed."""
    picks = case.installation.picks
    typed = {name for name, pick in picks.items() if pick.entry and not is_ordinary(name)}
    if case.selection.locked or len(typed) > MOST_TYPED:
        typed = set()
    builds = catalog.with_python({name: pick.build for name, pick in picks.items()}, typed)
    picks.update({name: replace(picks[name], build=build) for name, build in builds.items()})


def _wheel_of(build: Build, catalog: Catalog) -> Link | None:
    """A build that the matrix supplied has a file name, and no address."""
    if not build.filename.endswith(".whl"):
        return None
    if build.url:
        return Link(build.url, build.filename, build.sha256)
    try:
        links = catalog.finder.listing(build.name).files(build.version)
    except UnreachableError:
        return None
    return next((link for link in links if link.filename == build.filename), None)


def look_up_symbols(case: VariantCase, problems: Sequence[Problem], catalog: Catalog) -> bool:
    """Give the case's torch the C++ symbols that an ``unknown-abi`` turns on, if there is one."""
    picks = case.installation.picks
    doubtful = {each.finding.package for each in problems if each.finding.code is Code.UNKNOWN_ABI}
    wanted = frozenset(
        e for name in picks if name in doubtful for e in cxx_imports(picks[name].build)
    )
    torch = picks[TORCH].build if TORCH in picks else None
    link = _wheel_of(torch, catalog) if wanted and torch else None
    if not (torch and link):
        return False
    picks[TORCH] = replace(picks[TORCH], build=catalog.torch_symbols.look_up(link, torch, wanted))
    return True


def judge_case(case: VariantCase, matrix: Matrix, path: str) -> list[Problem]:
    installation, image = case.installation, case.selection.image
    places: dict[Finding, list[Location | None]] = {}
    for finding, at in installation.remarks:
        places.setdefault(finding, []).append(at)
    inventory = replace(inventory_of(case), remarks=tuple(places))
    problems: list[Problem] = []
    for finding in judge(inventory, case.target, matrix):
        line = image.line if image and finding.code is Code.IMAGE_REFUSED else None
        usual = installation.location(finding.package) or Location(path, line)
        problems += (Problem(finding, at or usual) for at in places.get(finding, [None]))
    return list(dict.fromkeys(problems))


def unread_problem(
    case: VariantCase, path: str, *, offline: bool, strict: bool
) -> Iterator[Problem]:
    """Packages that nobody opened are named, so that none is passed over silently."""
    names = sorted(set(case.installation.unread))
    if not names:
        return
    more = [f"{len(names) - _NAMES_SHOWN} more"] if len(names) > _NAMES_SHOWN else []
    risk = "GPU code in them" + ("" if case.selection.locked else " or in what they require")
    message = f"not read: {listing(names[:_NAMES_SHOWN] + more)}; {risk} is not judged"
    fix = "to have their wheels read, check without --offline" if offline else None
    warn = not case.selection.locked and TORCH not in case.installation.picks
    verdict = Verdict.UNKNOWN if offline and strict and case.selection.locked else Verdict.RUNS
    yield Problem(Finding(Code.NOT_READ, verdict, None, message, fix, warn=warn), Location(path))


class Cases:
    """The cases of one document. Targets that get the same files share the work."""

    def __init__(self, document: Document, predictor: Predictor) -> None:
        self.document, self.predictor = document, predictor
        self._known: dict[tuple[object, ...], Installation] = {}
        self._selections: dict[tuple[object, ...], Selection] = {}

    def case(self, variant: Variant, target: Target) -> VariantCase:
        key, selection = (variant, machine_key(target)), self._selection(variant, target)
        if key not in self._known:
            self._known[key] = self.predictor.predict(selection, target)
        return VariantCase(target, selection, self._known[key])

    def _selection(self, variant: Variant, target: Target) -> Selection:
        """An export repeats its project's Python on each line, down to the patch release."""
        key = (variant, target.platform, target.python)
        if key not in self._selections:
            for patch in self.document.patches(target.python):
                markers = {**target.markers, "python_full_version": patch}
                self._selections[key] = self.document.select(variant, markers)
                if self._selections[key].entries or self.document.format != "requirements":
                    break
            else:
                self._selections[key] = self.document.select(variant, target.markers)
        return self._selections[key]

    def _asked_for(self, variants: Sequence[Variant], target: Target) -> list[Need]:
        """The file's lines for GPU packages, but for those that only come along with torch."""
        try:
            needs = [e.need for each in variants for e in self._selection(each, target).entries]
        except InputError:  # raised again if that target is ever judged
            return []
        return [n for n in needs if name_suggests_gpu(n.name) and traits(n.name).role != "compiler"]

    def torch_elsewhere(self, variant: Variant, target: Target) -> Need | None:
        """The file's line for torch on another platform or Python."""
        blank = replace(target, interpreter_tags=None, interpreter_markers=None)
        others = [replace(blank, platform=platform) for platform in PLATFORMS]
        others += [replace(blank, python=(3, minor)) for minor in _PYTHONS]
        needs = (need for other in others for need in self._asked_for([variant], other))
        return next((need for need in needs if need.name == TORCH), None)

    def _signature(self, variant: Variant, targets: Sequence[Target]) -> tuple[object, ...]:
        """All that a verdict depends on."""
        machines = {machine_key(target): target for target in targets}.values()
        return self.document.ways.get(variant), *(
            (
                frozenset(p.build for n, p in each.picks.items() if p.gpu or judged_by_version(n)),
                frozenset(finding for finding, _ in each.remarks if finding.verdict),
            )
            for each in (self.case(variant, target).installation for target in machines)
        )

    def variants(self, targets: Sequence[Target]) -> list[Variant]:
        """Each way to install that gives other GPU packages than those before it."""
        document, plain = self.document, frozenset[Option]()
        bases = list(document.bases())
        free = [e for e in document.options if frozenset([e]) not in bases and not document.ways]
        if len(bases) + len(free) == 1:
            return bases
        usual = self._signature(plain, targets)
        free = [each for each in free if self._signature(frozenset([each]), targets) != usual]
        distinct: dict[object, Variant] = {}
        for variant in [*bases, *(base | {option} for option in free for base in bases)]:
            distinct.setdefault(self._signature(variant, targets), variant)
        found = list(distinct.values())
        return [each for each in found if self._has_gpu_part(each, targets)] or bases[:1]

    def _has_gpu_part(self, variant: Variant, targets: Sequence[Target]) -> bool:
        """An extra that may bring in torch is not worth a row, but a script's branch is."""
        vague = None if self.document.ways else Code.TORCH_UNSEEN
        return any(
            gpu_builds(each)
            or any(f.verdict and f.code is not vague for f, _ in each.installation.remarks)
            for each in (self.case(variant, target) for target in targets)
        )

    def chosen(self, options: Sequence[Option]) -> list[Variant]:
        """The variants with those of *options* that this file has. Raises UsageError."""
        variant = frozenset(filter(None, (self.option(each) for each in options)))
        if not self.document.compatible(variant):
            both = listing(sorted(variant))
            raise UsageError(f"{self.document.path} does not allow {both} together")
        stages = named(variant, "stage")
        ways = [e for e in self.document.ways if variant <= e and named(e, "stage") == stages]
        return ways or [variant]

    def option(self, asked: Option) -> Option | None:
        """PDM and Pipenv do not tell extras from groups. An environment or a stage is either."""
        alike = self.document.tool in ("pdm", "pipenv", "pixi", "command")
        found = [
            option
            for option in self.document.options
            if option.name == asked.name and (option.kind == asked.kind or alike)
        ]
        return min(found, key=lambda option: option.package, default=None)

    def fitted(self, target: Target, variants: Sequence[Variant]) -> Target:
        """Where the target's Python or glibc is only assumed, take one that suits the file."""
        first, document = None, self.document
        if document.format == "Dockerfile" and target.platform.startswith("win"):
            target = replace(
                target,
                platform="linux_x86_64",
                wsl=True,
                glibc=_RECENT_GLIBC,
                assumed=target.assumed | {"glibc"},
                interpreter_tags=None,
                interpreter_markers=None,
            )
        if document.image:
            target = document.image.system(target)
        if document.fixed_python not in ((), target.python[:2]):
            blank = replace(target, interpreter_tags=None, interpreter_markers=None)
            target = replace(blank, python=document.fixed_python)
        if document.fixed_python:
            target = replace(target, assumed=target.assumed - {"python"})
        for option in self._candidates(target, variants):
            first = first or option
            if all(self.case(each, option).installation.installable for each in variants):
                return option
        return first or target

    def _candidates(self, target: Target, variants: Sequence[Variant]) -> Iterator[Target]:
        options = [target]
        if "python" in target.assumed:
            options = self._pythons(target, variants)
        for option in options:
            yield option
            if "glibc" in target.assumed:
                yield replace(option, glibc=_RECENT_GLIBC, interpreter_tags=None)

    def _pythons(self, target: Target, variants: Sequence[Variant]) -> list[Target]:
        """The project's own; or else the nearest of those that most of the GPU packages are for."""
        minors = sorted(_PYTHONS, key=lambda minor: (abs(minor - target.python[1]), minor))
        allowed = self.document.allows_python
        pinned = pinned_python(Path(self.document.path).parent)
        pythons = [pinned] if pinned and allowed(pinned) else []
        likely = [self.document.likely_python] if self.document.likely_python >= (3, 8) else []
        usual = [*likely, target.python, *((3, n) for n in minors)]
        pythons = pythons or list(filter(allowed, dict.fromkeys(usual)))
        pythons = pythons or list(filter(allowed, _OLD_PYTHONS))[:1]
        blank = replace(target, interpreter_tags=None, interpreter_markers=None)
        options = [
            target if each == target.python else replace(blank, python=each) for each in pythons
        ]
        counts = {each: len(self._asked_for(variants, each)) for each in options}
        return sorted(filter(counts.get, options), key=lambda each: -counts[each]) or options
