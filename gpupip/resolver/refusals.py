"""Says why no set works: the package, who asked for it, and the evidence."""

from __future__ import annotations

from gpupip.codes import Code
from gpupip.compat_matrix.findings import Finding, Verdict
from gpupip.compat_matrix.packages import TORCH, traits
from gpupip.requirement import parse_pep508
from gpupip.resolver.availability import askers, unmet, wish
from gpupip.resolver.demands import Demand
from gpupip.resolver.hints import older_python, ways_out
from gpupip.resolver.nodes import (
    Candidate,
    Impossible,
    OutsideGpuWheel,
    PackageCandidate,
    StackRequirement,
)
from gpupip.resolver.notes import declared_alternative
from gpupip.resolver.override_hints import other_pins
from gpupip.resolver.plan import Hint, Refusal
from gpupip.resolver.prebuilt import missed_wheels
from gpupip.resolver.reasons import obstacles
from gpupip.resolver.session import Session
from gpupip.resolver.solve import Failure, Solution
from gpupip.resolver.stack import StackSearch
from gpupip.text import listing


def refuse(failure: Failure) -> Refusal:
    refusal, tried = _explained(failure), failure.stopped_at
    return refusal if tried is None else _out_of_budget(failure, tried, refusal)


def _explained(failure: Failure) -> Refusal:
    session = failure.session
    ordinary = [each for each in failure.causes if isinstance(each, Demand)]
    stack_to_blame = any(
        isinstance(each, OutsideGpuWheel | StackRequirement) for each in failure.causes
    )
    search = failure.dead_ends[0] if failure.dead_ends else None
    if search is not None and (
        stack_to_blame or any(each.by for each in search.demands) or search.outside
    ):
        code, message, reasons, findings = _stack_trouble(search)
    else:
        search = None
        name = ordinary[0].name if ordinary else ""
        own = [each for each in ordinary if each.name == name] + session.rules.limits(name)
        code, message, reasons = (
            unmet(session, own) if own else (Code.CONFLICT, "the requirements conflict", [])
        )
        reasons += [
            each.reason for each in failure.causes if isinstance(each, Impossible) and each.reason
        ][:1]
        findings = [Finding(code, Verdict.FAILS, name or None, message)]
    verdict, hints = Verdict.FAILS, []
    machine_at_fault = any(finding.package is None and finding.gpu for finding in findings)
    concerned = failure.met_gpu or session.catalog.finder.names_channel
    concerned = concerned or any(each.home for each in ordinary)
    if session.catalog.outages and concerned and not machine_at_fault:
        verdict = Verdict.UNKNOWN
        reasons.append(f"the PyTorch index could not be asked: {session.catalog.outages[0]}")
        findings.append(Finding(Code.INDEX_OUTAGE, Verdict.UNKNOWN, None, reasons[-1]))
        other = declared_alternative(session, search.demands) if search else None
        likely = f"; it probably has {other.label}, which runs here" if other else ""
        hints.append(
            Hint(f"try again when it answers, or name a mirror with --torch-index-url{likely}")
        )
    elif missed := missed_wheels(findings, session.catalog.finder.assets.outages):
        verdict, findings = Verdict.UNKNOWN, [*findings, *missed]
        reasons += [each.message for each in missed]
    else:
        if code is Code.NO_FILE and failure.met_gpu:
            hints += filter(None, [older_python(session)])
        hints = ways_out(search, findings, hints) if search else hints
    return Refusal(
        code,
        message,
        tuple(dict.fromkeys(reasons)),
        findings=tuple(findings),
        hints=tuple(hints),
        verdict=verdict,
        uses_gpu=failure.met_gpu,
    )


def refuse_unmended(solution: Solution, faults: list[Finding]) -> Refusal:
    """The stack works, and the environment as a whole does not."""
    if left := [each for each in faults if each.code is Code.LEFT_BEHIND]:
        names = " and ".join(str(each.package) for each in left)
        hint = Hint(f"uninstall {names} first, or leave that broken:", ("--allow", left[0].code))
        return Refusal(left[0].code, left[0].message, findings=tuple(left), hints=(hint,))
    hints, session = [*other_pins(solution, faults)], solution.session
    bounds = [Demand(parse_pep508(each.avoid), "bound") for each in faults if each.avoid]
    if not hints and any(not any(session.offers.available(e.name, [e])) for e in bounds):
        hints += filter(None, [older_python(session)])
    hints = hints or [Hint(fix) for fix in dict.fromkeys(each.fix for each in faults) if fix]
    codes = ",".join(dict.fromkeys(each.code for each in faults))
    hints.append(Hint("to go on all the same:", ("--allow", codes)))
    names = listing(dict.fromkeys(each.package or "the set" for each in faults))
    return Refusal(
        faults[0].code,
        f"this would leave {names} broken",
        tuple(each.message for each in faults),
        findings=tuple(faults),
        hints=tuple(hints),
    )


def _out_of_budget(failure: Failure, tried: list[Candidate], refusal: Refusal) -> Refusal:
    """*refusal* is why the first releases fail, which is all that is known."""
    offers = [each.offer for each in tried if isinstance(each, PackageCandidate)]
    if offers:
        name, oldest = offers[0].name, min(each.version for each in offers)
        message = f"the search was stopped among the releases of {name}, back to {oldest}"
        hint = Hint(f"to go on from there, add the requirement '{name}<{oldest}'")
    else:
        message = "the search was stopped before the requirements were resolved"
        hint = Hint("give lower bounds to the packages that you asked for, or pin torch")
    finding = Finding(Code.TOO_COMPLEX, Verdict.FAILS, offers[0].name if offers else None, message)
    return Refusal(
        finding.code,
        message,
        (refusal.message, *refusal.reasons) if failure.causes else (),
        findings=(finding, *refusal.findings),
        hints=(*refusal.hints, hint),
        uses_gpu=failure.met_gpu,
    )


def _where(session: Session) -> str:
    gpus = dict.fromkeys(gpu for target in session.targets for gpu in target.gpus)
    return listing(gpus) if gpus else session.target.platform


def _rivals(search: StackSearch) -> tuple[Code, str, list[str], list[Finding]] | None:
    """Companions that each run beside some torch, but not beside the same one."""
    session = search.session
    names = dict.fromkeys(each.name for each in search.demands if each.name != TORCH)
    reasons = []
    for name in names if len(names) > 1 else ():
        alone = StackSearch(session, [*search.demands_on(TORCH), *search.demands_on(name)])
        best = next(alone.sets(), None)
        if best is None:
            return None
        labels = {build.name: build.label for build in best.builds}
        if TORCH in labels and name in labels:
            reasons += askers(session, search.about(name))
            reasons.append(f"{labels[name]} runs beside {labels[TORCH]}")
    if not reasons or search.outside:
        return None
    wishes = listing(wish(search.about(name), name) for name in names)
    message = f"no one torch runs {wishes} together on {_where(session)}"
    return Code.CONFLICT, message, reasons, [Finding(Code.CONFLICT, Verdict.FAILS, TORCH, message)]


def _stack_trouble(search: StackSearch) -> tuple[Code, str, list[str], list[Finding]]:
    session = search.session
    if trouble := _rivals(search):
        return trouble
    found = obstacles(search, search.torch_groups())
    about = search.about
    torch = wish(about(TORCH), TORCH)
    if search.has_torch and not found.own and not found.working:
        lacking = [about(TORCH) or [Demand.any_of(TORCH)]]
    else:
        lacking = found.unmet if not found.companions else []
    if lacking:
        code, message, reasons = unmet(session, lacking[0])
        return code, message, reasons, [Finding(code, Verdict.FAILS, lacking[0][0].name, message)]
    if found.own and not found.working:
        findings = [each for each in found.own if each.package is None] or found.own
        both = " together" if len({each.gpu for each in findings} - {None}) > 1 else ""
        message = f"{torch} cannot run" if torch != TORCH else "no available torch runs"
        message += f" on {_where(session)}{both}"
        who = askers(session, about(TORCH))
    else:
        findings = found.companions
        culprit = next((each.package for each in findings if each.package), None) or TORCH
        if not about(culprit):  # such as mslk, which xformers requires
            holders = (
                each.name for each in search.demands if traits(each.name).kernels_in == culprit
            )
            culprit = next(holders, culprit)
        wheel = next((build for build in search.outside if build.name == culprit), None)
        wanted = wish(about(culprit), culprit)
        if wheel is not None:
            message = f"{wheel.name} {wheel.version} cannot run"
        else:
            message = (
                f"{wanted} cannot run" if wanted != culprit else f"no available {culprit} runs"
            )
        beside = f" beside {torch}" if torch != TORCH else ""
        if found.working and found.working[0].installed and len(list(search.torch_groups())) == 1:
            beside = f" beside the installed {found.working[0].label}"
        message += f"{beside} on {_where(session)}"
        who = askers(session, about(culprit))
        if torch != TORCH:
            who = askers(session, about(TORCH)) + who
    code = findings[0].code if findings else Code.CONFLICT
    return code, message, who + [finding.message for finding in findings], list(findings)
