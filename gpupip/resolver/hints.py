"""Ways out of a refusal, those that obey the user's requirements first."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import chain

from gpupip.codes import Code, Topic
from gpupip.compat_matrix import drivers
from gpupip.compat_matrix.amd_wheels import amd_advice
from gpupip.compat_matrix.build import Build, Contents
from gpupip.compat_matrix.findings import Finding
from gpupip.compat_matrix.gpus import integrated
from gpupip.compat_matrix.packages import TORCH, traits
from gpupip.compat_matrix.rules.coverage import needed_driver
from gpupip.compat_matrix.rules.driver import upgrade_advice
from gpupip.compat_matrix.target import Target
from gpupip.compat_matrix.torch_recipe import torch_recipe
from gpupip.errors import CommandError
from gpupip.index_scrapers.catalog import Catalog
from gpupip.index_scrapers.links import Link
from gpupip.machine.interpreter import OLDEST_PYTHON
from gpupip.requirement import Need
from gpupip.resolver.demands import Demand
from gpupip.resolver.notes import declared_alternative
from gpupip.resolver.override_hints import override_hints
from gpupip.resolver.plan import Hint
from gpupip.resolver.session import Session
from gpupip.resolver.siblings import other_cuda
from gpupip.resolver.solve import Solution
from gpupip.resolver.stack import StackSearch
from gpupip.resolver.what_if import summary, trial
from gpupip.text import listing

_NEWEST_PYTHON = 14


def ways_out(search: StackSearch, findings: Sequence[Finding], first: Sequence[Hint]) -> list[Hint]:
    hints = [
        *first,
        *_amd_builds(search.session, findings),
        *_other_hashes(search),
        *_other_sources(search),
        *other_cuda(search.session),
        *override_hints(search),
        *_other_driver(search, findings),
        *_each_gpu(search.session),
    ]
    if not any(hint.has_command for hint in hints):
        hints += [*_without_compiling(search.session, findings), *_leave_out(search, findings)]
    if not hints:
        fixes = dict.fromkeys(finding.fix for finding in findings if finding.fix)
        hints = [*map(Hint, fixes), *_build_torch(search, findings)]
    return hints or [Hint(_last_resort(findings))]


def _amd_builds(session: Session, findings: Sequence[Finding]) -> Iterator[Hint]:
    """Where PyTorch has no build for an AMD GPU: on Windows, or for a chip that it leaves out."""
    unserved = {
        each.gpu
        for each in findings
        if each.package == TORCH
        if each.code is Code.NO_KERNEL or session.target.platform.startswith("win")
    }
    gpus = [gpu for gpu in session.target.gpus if gpu.vendor == "amd" and gpu.arch in unserved]
    yield from map(Hint, dict.fromkeys(filter(None, map(amd_advice, gpus))))
    if gpus and all(map(integrated, session.target.gpus)):
        yield Hint("to leave the graphics inside the CPU unused, pass --cpu")


def _last_resort(findings: Sequence[Finding]) -> str:
    culprit = next((each.package for each in findings if each.package), None) or TORCH
    if any(finding.code in (Code.NO_KERNEL, Code.NO_GPU_CODE) for finding in findings):
        return f"if the source of {culprit} supports this GPU, compile it with 'gpupip build'"
    return f"name a source of another {culprit} with --find-links or --extra-index-url"


def _other_driver(search: StackSearch, findings: Sequence[Finding]) -> Iterator[Hint]:
    session = search.session
    if not any(finding.code.concerns(Topic.DRIVER) for finding in findings):
        return
    targets = []
    for target in session.targets:
        driver = drivers.newest_driver([gpu.capability for gpu in target.gpus if gpu.capability])
        cuda = drivers.driver_cuda(driver, windows=target.windows_driver)
        targets.append(replace(target, driver=driver, cuda=cuda) if target.driver else target)
    solution = trial(session, targets=targets)
    if solution is None:
        yield from (Hint(each.fix) for each in findings if each.package is None and each.fix)
        return
    builds = [*solution.stack.builds, *search.outside]
    if advice := upgrade_advice(session.target, needed_driver(builds, session.target)):
        yield Hint(f"{advice}; then {summary(solution)} will run")


def group_hint(group: Sequence[Target], outcome: str) -> Hint:
    """For some targets of a fleet that share a set."""
    names = [target.name for target in group]
    where = listing(target.name or listing(target.gpus) for target in group)
    add = tuple(word for name in names for word in ("--target-name", name)) if all(names) else ()
    text = f"for {where}, {outcome}{':' if add else ''}"
    return Hint(text, add, ("--target-name",) if add else ())


def _each_gpu(session: Session) -> Iterator[Hint]:
    target = session.target
    if len(session.targets) > 1:
        yield from (group_hint(group, summary(found)) for group, found in _sharing(session))
        return
    for gpu in target.gpus if len(target.gpus) > 1 else ():
        if solution := trial(session, targets=[replace(target, gpus=(gpu,))]):
            text = f"{gpu} alone runs {summary(solution)}, in an environment of its own:"
            yield Hint(text, ("--gpu", gpu.name), ("--gpu",))


def _sharing(session: Session) -> list[tuple[list[Target], Solution]]:
    """Each target joins the first group that it can share a set with."""
    groups: list[tuple[list[Target], Solution]] = []
    for target in session.targets:
        for index, (members, _) in enumerate(groups):
            if solution := trial(session, targets=[*members, target]):
                groups[index] = ([*members, target], solution)
                break
        else:
            if solution := trial(session, targets=[target]):
                groups.append(([target], solution))
    return groups


def _other_hashes(search: StackSearch) -> Iterator[Hint]:
    """Hashes name files, and so may rule out the build of the same release that runs."""
    session = search.session
    request = session.request
    hashed = [
        need
        for need in (*request.needs, *request.constraints)
        if need.hashes and traits(need.name).in_stack
    ]

    def freed(needs: tuple[Need, ...]) -> tuple[Need, ...]:
        return tuple(replace(n, hashes=frozenset()) if n in hashed else n for n in needs)

    free = replace(request, needs=freed(request.needs), constraints=freed(request.constraints))
    if not hashed or (solution := trial(session, free)) is None:
        return
    for need in hashed:
        build = solution.builds[need.name][1] if need.name in solution.builds else None
        if build and build.sha256 and f"sha256:{build.sha256}" not in need.hashes:
            line = f"{build.name}=={build.version} --hash=sha256:{build.sha256}"
            yield Hint(f"{build.label} runs, but the hashes at {need.location} exclude it: {line}")


def _other_sources(search: StackSearch) -> Iterator[Hint]:
    session = search.session
    finder, settings = session.catalog.finder, session.catalog.settings
    if finder.searches_torch_index:
        if session.request.only_final or session.request.all_releases:
            return  # the user has said which pre-releases they want, and --pre cannot be added
        if not session.request.pre and (
            found := trial(session, replace(session.request, pre=True))
        ):
            yield Hint(f"only a pre-release runs here, {summary(found)}:", ("--pre",))
        elif search.has_torch:
            yield from _nightly(session)
    elif finder.only_channel is not None and finder.torch_index.root:
        unconfined = replace(settings, index_url=settings.fallback_index_url)
        with Catalog(unconfined, session.catalog.progress) as catalog:
            if found := trial(session.on(catalog)):
                text = f"without the --index-url of {finder.only_channel}, {summary(found)} runs:"
                yield Hint(text, drop=("--index-url", "-i"))
    elif search.has_torch and (other := declared_alternative(session, search.demands)):
        alone = StackSearch(session, search.demands_on(TORCH) or [Demand.any_of(TORCH)])
        if not any(next(alone.complete(each), None) for each in chain(*search.torch_groups())):
            state = "is turned off" if finder.torch_index.root is None else "was not searched"
            yield Hint(f"the PyTorch index, which {state}, lists {other.label}; that should run")


def _nightly(session: Session) -> Iterator[Hint]:
    needs = (*session.request.needs, Demand.any_of(TORCH, ">=0.dev0").need)
    found = trial(session, replace(session.request, needs=needs))
    if found and (torch := found.builds[TORCH][1]).version.is_devrelease:
        yield Hint(f"only a nightly runs here, {summary(found)}:", (f"{TORCH}=={torch.version}",))


def _without_compiling(session: Session, findings: Sequence[Finding]) -> Iterator[Hint]:
    """A package that requires triton may well work without ever calling it."""
    first = next((each for each in findings if traits(each.package or "").role == "compiler"), None)
    if first is not None and not session.offers.is_named(first.package or ""):
        request = replace(session.request, allow=session.request.allow | {first.code})
        if trial(session, request):
            yield Hint("if you can do without triton kernels:", ("--allow", first.code))


def _leave_out(search: StackSearch, findings: Sequence[Finding]) -> Iterator[Hint]:
    request = search.session.request
    blamed = {finding.package for finding in findings}
    for need in request.needs:
        rest = tuple(each for each in request.needs if each.name != need.name)
        culprit = need.name != TORCH and {need.name, traits(need.name).kernels_in} & blamed
        if (
            culprit
            and rest
            and not need.location
            and trial(search.session, replace(request, needs=rest))
        ):
            fixes = [each.fix for each in findings if each.package == need.name and each.fix]
            text = ", or ".join([*fixes[:1], f"go without {need.name}:"])
            yield Hint(text, drop=(need.name,))
            return


def _build_torch(search: StackSearch, findings: Sequence[Finding]) -> Iterator[Hint]:
    session = search.session
    codes = {finding.code for finding in findings if finding.package == TORCH}
    nvidia = any(gpu.capability for target in session.targets for gpu in target.gpus)
    if codes & {Code.NO_KERNEL, Code.CUDNN_FLOOR} and nvidia:
        if anywhere := declared_alternative(session, ()):
            yield Hint(f"{anywhere.label} should run here")
        elif newer := next(_newer_python(session), None):
            yield newer
        else:
            recipe = torch_recipe(session.targets, session.catalog.matrix)
            yield Hint(f"no published torch covers this. {recipe}")


def _newer_python(session: Session) -> Iterator[Hint]:
    for minor in range(session.target.python[1] + 1, _NEWEST_PYTHON + 1):
        if torch := declared_alternative(session.varied(targets=_with_python(session, minor)), ()):
            yield Hint(f"this GPU needs a newer Python: with 3.{minor}, {torch.label} should run")


def _with_python(session: Session, minor: int) -> list[Target]:
    return [
        replace(each, python=(3, minor), interpreter_tags=None, interpreter_markers=None)
        for each in session.targets
    ]


def older_python(session: Session) -> Hint | None:
    """For a request that needs releases from before its Python: the newest Python that serves.

    That Python is not at hand to read an sdist, so wheels come first, and one that does not build
    with this Python is taken to require nothing.
    """

    def prepare(need: Need) -> Build:
        try:
            return session.direct.build(need)
        except CommandError:
            if link := Link.from_url(str(need.url)):
                return Build(need.name, link.parts.version, Contents(requires=()))
            raise

    request = replace(session.request, prefer_binary=True)
    session.budget.deadline()
    for minor in range(session.target.python[1] - 1, OLDEST_PYTHON[1] - 1, -1):
        empty = Session(request, _with_python(session, minor), session.catalog, {}, prepare)
        empty.budget = session.budget
        if (found := trial(empty)) and found.search:
            return Hint(f"use an older Python: with 3.{minor}, {summary(found)} should run")
    return None
