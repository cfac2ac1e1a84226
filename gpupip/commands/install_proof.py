"""After an install: import what was asked for, mend what fails, and run it briefly on the GPU."""

from __future__ import annotations

import os
import platform
from collections.abc import Callable, Sequence
from dataclasses import replace

from gpupip.codes import Code
from gpupip.commands.install_plan import plan_install
from gpupip.commands.install_result import Installed
from gpupip.commands.planning import Planner
from gpupip.compat_matrix.failed_import import FailedImport
from gpupip.compat_matrix.findings import Finding, Verdict, waive, worst
from gpupip.compat_matrix.packages import is_runtime
from gpupip.compat_matrix.rules.imports import judge_imports
from gpupip.errors import GpupipError
from gpupip.installer.apply import is_foreign
from gpupip.installer.choice import choose_tool
from gpupip.installer.undo import undo_commands
from gpupip.resolver.plan import Plan, Refusal
from gpupip.resolver.request import Request
from gpupip.version import __version__

MOST_MENDS = 4
_PROVED = "imported-v1"

CarryOut = Callable[[Plan], object]


def prove(planner: Planner, result: Installed, carry_out: CarryOut) -> Installed:
    """*carry_out* installs a further plan, and gives an ``Installed`` if it has."""
    options, plan = planner.options, result.foreseen
    # Without its dependencies, or with a fault that the user accepts, it is not expected to run.
    allowed = options.request.allow - {Code.UNKNOWN_BUILD, Code.IMPORT_FAILED}
    partial = options.request.no_deps or any(each.code in allowed for each in plan.findings)
    skipped = result.dry_run or result.exit_code or planner.config.flag("no-verify")
    if partial or skipped or not plan.uses_gpu or is_foreign(plan, options.destination):
        return result
    try:
        result = _importing(planner, result, carry_out)
    finally:
        planner.options = options
    changed = result.outcome.changes or result.outcome.resumed
    if changed and worst(result.imports) < Verdict.UNKNOWN:
        result = replace(result, trial=_on_the_gpu(planner, result.foreseen))
    if worst(result.trial or ()) is Verdict.FAILS:
        return replace(result, exit_code=Verdict.FAILS.exit_code())
    return replace(result, exit_code=result.exit_code or worst(result.imports).exit_code())


def _importing(planner: Planner, result: Installed, carry_out: CarryOut) -> Installed:
    cache, key = planner.catalog.cache, _same_install(planner, result)
    if key and (proved := cache.load(_PROVED, key)):
        return replace(result, imported=proved)
    for mends in range(MOST_MENDS + 1):
        imported, failures, findings = _try(planner, result.foreseen)
        if key and not (mends or failures):
            cache.store(_PROVED, key, imported)
        result = replace(result, imported=imported, imports=findings)
        faults = [each for each in findings if each.warn and (each.add or each.avoid)]
        faults += [each for each in findings if each.verdict and each.code is Code.IMPORT_FAILED]
        if not faults or mends == MOST_MENDS:
            break
        request = _next_request(planner.options.request, result.foreseen, failures)
        destination = replace(planner.options.destination, ignore_installed=False)
        planner.options = replace(planner.options, request=request, destination=destination)
        try:
            plan = plan_install(planner)
            if all(pick.build.installed for pick in plan.picks):
                break
            planner.reporter.say("note", f"{faults[-1].message}; mending that")
            mended = carry_out(plan)
        except GpupipError as error:
            if not isinstance(error, Refusal):
                planner.reporter.say("warning", f"that could not be mended: {error.message}")
            break
        if not isinstance(mended, Installed):
            break
        result = _together(planner, result, mended)
    return result


def _next_request(request: Request, plan: Plan, failures: Sequence[FailedImport]) -> Request:
    """All that was asked for is there now, and must not be installed once more."""
    added = (pick for pick in plan.picks if pick.added and not is_runtime(pick.build.name))
    moved = (pick for pick in plan.picks if pick.pinned and request.failed_imports)
    return replace(
        request,
        upgrade=False,
        force_reinstall=False,
        failed_imports=(*request.failed_imports, *failures),
        added=frozenset(pick.build.name for pick in added),
        on_trial=frozenset(e.build.name for e in moved if not (e.gpu or e.requested)),
    )


def _same_install(planner: Planner, result: Installed) -> str | None:
    """What a second environment shares with this one if its imports must go the same way.

    None unless every package of the plan has just been installed from a wheel with a hash.
    """
    destination, plan = planner.options.destination, result.foreseen
    placed = {each.name: each.pick.link for each in result.outcome.changes.installs}
    links = [placed.get(pick.build.name) for pick in plan.picks]
    hashes = [link.sha256 for link in links if link and link.is_wheel and link.sha256]
    if len(hashes) < len(links):
        return None
    python = destination.interpreter
    paths = [os.environ.get(name) for name in ("LD_LIBRARY_PATH", "LD_PRELOAD", "PYTHONPATH")]
    present = sorted((name, str(each.version)) for name, each in destination.visible().items())
    machine = [platform.uname(), os.path.realpath(python.executable), python.version, paths]
    return repr([__version__, machine, sorted(hashes), present, _asked_for(planner, plan)])


def _try(planner: Planner, plan: Plan) -> tuple[list[str], list[FailedImport], list[Finding]]:
    from gpupip.doctor.imports import try_imports

    destination, catalog, target = planner.options.destination, planner.catalog, plan.targets[0]
    imported, failures = try_imports(
        destination.as_interpreter,
        destination.visible(),
        _asked_for(planner, plan),
        progress=catalog.progress,
    )
    if not failures:
        return imported, [], []
    inventory = replace(planner.inventory(target), failed_imports=tuple(failures))
    findings = judge_imports(inventory, target, catalog.matrix)
    return imported, failures, waive(findings, planner.options.request.allow)


def _asked_for(planner: Planner, plan: Plan) -> dict[str, list[str]]:
    """The projects to import, each with the extras that were asked of it.

    A line of a file that another package requires too is likely there only for its version.
    """
    needs = planner.options.request.needs
    listed = {need.name for need in needs if need.location}
    builds = (pick.build for pick in plan.picks)
    required = {need.name for build in builds for need in build.requirements(plan.targets[0])}
    return {
        name: sorted(extra for need in needs if need.name == name for extra in need.extras)
        for pick in plan.picks
        if pick.requested and not is_runtime(name := pick.build.name)
        if pick.gpu or name not in listed & required
    }


def _together(planner: Planner, first: Installed, then: Installed) -> Installed:
    """The two installs as one, with one way back."""
    options, changes = planner.options, first.outcome.changes.then(then.outcome.changes)
    installer = choose_tool(planner.toolchain).name
    undo = undo_commands(changes, options.destination, planner.catalog.settings, installer)
    outcome = first.outcome if first.outcome.resumed else replace(first.outcome, undo=undo)
    return replace(then, outcome=replace(outcome, changes=changes))


def _on_the_gpu(planner: Planner, plan: Plan) -> list[Finding] | None:
    target, options = plan.targets[0], planner.options
    if not (target.local and target.gpus) or options.destination.detached:
        return None
    from gpupip.doctor.compare_run import verify

    findings = verify(plan, options.destination.interpreter, planner.catalog.progress)
    return None if findings is None else waive(findings, options.request.allow)
