"""The resolver's entry point: from a request to a plan, or to a refusal that says what to do."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence

from gpupip.codes import Code
from gpupip.compat_matrix.findings import Finding, Verdict, waive
from gpupip.compat_matrix.inventory import Inventory
from gpupip.compat_matrix.judge import is_gpu_build
from gpupip.compat_matrix.packages import TORCH, traits
from gpupip.compat_matrix.target import Target
from gpupip.environment.distributions import Distribution
from gpupip.errors import CommandError
from gpupip.index_scrapers.catalog import Catalog
from gpupip.index_scrapers.finder import FileOutageError
from gpupip.requirement import Need
from gpupip.resolver import notes
from gpupip.resolver.direct import Prepare
from gpupip.resolver.loop import settle
from gpupip.resolver.plan import Hint, Pick, Plan, Refusal
from gpupip.resolver.request import Request
from gpupip.resolver.session import Session
from gpupip.resolver.solve import Failure, Solution
from gpupip.text import listing


def resolve(
    request: Request,
    targets: Sequence[Target],
    catalog: Catalog,
    installed: Mapping[str, Distribution] | None = None,
    prepare: Prepare | None = None,
    surroundings: Callable[[], Inventory] | None = None,
) -> Plan:
    """The best set that runs on all *targets*. Raises Refusal and UnreachableError.

    It may keep what is *installed*. *surroundings* gives the whole environment, with its files.
    """
    for need in request.needs:
        if (meant := traits(need.name).mistaken_for) and not need.url:
            hint = Hint("ask for that instead:", (f"{meant}{need.specifier}",), (need.name,))
            message = f"the package is named {meant}, not {need.name}"
            raise Refusal(Code.NOT_FOUND, message, hints=(hint,))
    try:
        if len({target.python_platform for target in targets}) > 1:
            raise _groups_refusal(request, targets, catalog, prepare)
        return _despite_outages(
            Session(request, targets, catalog, installed or {}, prepare, surroundings)
        )
    except Refusal as refusal:
        refusal.targets = tuple(targets)
        raise


def _groups_refusal(
    request: Request, targets: Sequence[Target], catalog: Catalog, prepare: Prepare | None
) -> Refusal:
    from gpupip.resolver.hints import group_hint

    groups: dict[str, list[Target]] = {}
    for target in targets:
        kind = f"Python {target.python[0]}.{target.python[1]} on {target.platform}"
        groups.setdefault(kind, []).append(target)
    hints = []
    for kind, group in groups.items():
        try:
            picks = resolve(request, group, catalog, prepare=prepare).picks
            outcome = listing(pick.build.label for pick in picks if pick.gpu)
        except Refusal as refusal:
            outcome = refusal.message
        hints.append(group_hint(group, f"with {kind}, {outcome}"))
    message = "no one set of files serves these targets, so each group needs its own"
    finding = Finding(Code.MIXED_TARGETS, Verdict.FAILS, None, message, "choose with --target-name")
    return Refusal(finding.code, message, findings=(finding,), hints=tuple(hints))


def _despite_outages(session: Session) -> Plan:
    """Wait for the PyTorch index if nothing else works, and leave it out if it has no files."""
    finder = session.catalog.finder
    while True:
        try:
            plan = _plan(session)
            if plan.verdict < Verdict.UNKNOWN or not (finder.outages and finder.insist()):
                return plan
        except Refusal as refusal:
            if refusal.verdict is not Verdict.UNKNOWN or not (finder.outages and finder.insist()):
                raise
        except FileOutageError as error:
            if not finder.leave_out(error):
                raise
        session = session.on(session.catalog)


def _plan(session: Session) -> Plan:
    try:
        settled = settle(session)
    except CommandError as error:  # an sdist does not build, as old ones do not on a new Python
        from gpupip.resolver.hints import older_python

        if TORCH in session.first_demands and not error.hint and (hint := older_python(session)):
            error.hint = hint.text
        raise
    if isinstance(settled, Failure):
        from gpupip.resolver.refusals import refuse

        raise refuse(settled)
    solution, after, allow = settled.solution, settled.after, session.request.allow
    left = {each.package for each in after.left_behind}
    stranded = [each for each in after.own if each.verdict and each.package in left]
    own = [each for each in after.own if each not in stranded]
    if Code.LEFT_BEHIND in allow:  # whoever allows that accepts what the judge says of them
        own, stranded = [*own, *waive(stranded, [each.code for each in stranded])], []
    if blocking := [each for each in (*after.left_behind, *own) if each.verdict is Verdict.FAILS]:
        from gpupip.resolver.refusals import refuse_unmended

        raise refuse_unmended(solution, blocking)
    findings = [*own, *after.left_behind, *settled.notes(), *notes.explain_picks(solution)]
    picks = tuple(_pick(solution, name) for name in sorted(solution.builds))
    findings = waive([*findings, *_not_read(solution)], allow)
    return Plan(tuple(session.targets), picks, tuple(findings), (*after.tolerated, *stranded))


def _not_read(solution: Solution) -> list[Finding]:
    names = sorted(name for name, (_, build) in solution.builds.items() if build.unopened)
    if not names:
        return []
    message = (
        f"not read yet, since nothing in them points to a GPU: {listing(names)}; "
        "install reads each before it changes anything"
    )
    return [Finding(Code.NOT_READ, Verdict.RUNS, None, message)]


def _pick(solution: Solution, name: str) -> Pick:
    session = solution.session
    offer, build = solution.builds[name]
    direct: Need | None = offer.direct
    backed_off = any(
        each.offer == offer and notes.backed_off(solution, each) for each in solution.choices
    )
    kinds = {each.kind for each in solution.demands if each.name == name}
    return Pick(
        build,
        link=offer.link,
        direct=direct,
        hashes=session.rules.hashes(name),
        requested=session.offers.is_named(name),
        gpu=is_gpu_build(build),
        pinned=backed_off or ("bound" in kinds and not traits(name).in_stack),
        added="added" in kinds,
    )
