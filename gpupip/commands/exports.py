"""What ``constraints``, ``lock`` and ``download`` share: a plan for plain pip or uv."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

from gpupip.codes import Code
from gpupip.commands.machines import TargetFinder
from gpupip.commands.pip_options import PipOptions
from gpupip.commands.plan_results import Declined
from gpupip.commands.planning import Planner
from gpupip.commands.reporter import Reporter
from gpupip.compat_matrix.excuses import never_read, preloaded
from gpupip.compat_matrix.findings import Finding, Verdict
from gpupip.compat_matrix.fleet_judge import FleetJudge
from gpupip.compat_matrix.inventory import Extent, Inventory
from gpupip.environment.links import CARRIED
from gpupip.errors import UsageError
from gpupip.installer.preload_wheel import PreloadWheel, preload_wheel
from gpupip.lockfiles.project_python import is_uv_project, project_python
from gpupip.machine.summary import describe
from gpupip.resolver.plan import Plan
from gpupip.settings.config import Config
from gpupip.text import command_line, listing


def in_project(config: Config, reporter: Reporter, *, for_uv: bool = False) -> TargetFinder:
    """In a uv project the file is for the project's Python, unless another is named."""
    project, named = config.project, any(map(config.find, ("python", "python-version")))
    if project is None or named or not (for_uv or is_uv_project(project)):
        return TargetFinder(config, reporter)
    return TargetFinder(config, reporter, choose_python=partial(project_python, project))


def plan_export(planner: Planner, *, closure: bool, downloading: bool = False) -> Plan:
    """Raises Refusal. Without *closure*, only what has to be pinned is sure to be there.

    Every wheel's libraries are read, unless the caller is *downloading* them and will look then.
    """
    planner.catalog.thorough = not downloading
    finder, settings = planner.catalog.finder, planner.options.settings
    finder.insist()  # without the PyTorch index nothing is written
    plan = planner.plan(closure=closure, for_plain_pip=True, lasting=True)
    own_runtime = any(
        pick.build.channel.startswith(("nightly", "test", "rocm", "xpu")) for pick in plan.picks
    )
    elsewhere = settings.extra_index_urls or settings.find_links
    # Only then can torch's own dependencies be missing from the main index, and need a link.
    if not closure and (own_runtime or elsewhere or finder.names_channel):
        plan = planner.plan(closure=True, for_plain_pip=True, lasting=True)
    return plan


def with_preloads(
    plan: Plan, planner: Planner, *, whole: bool = True
) -> tuple[Plan, PreloadWheel | None]:
    """The wheel that shows packages the libraries that they would not find, and the plan as the
    judge sees it with that wheel. *whole* says that the plan lists every package."""
    if all(each.code is not Code.HIDDEN_LIBRARY for each in plan.findings):
        return plan, None
    picks = (plan if whole else planner.plan(closure=True, for_plain_pip=True, lasting=True)).picks
    inventory = Inventory.of((each.build for each in picks), Extent.EXACT)
    wheel = preload_wheel(inventory, plan.targets[0], planner.catalog.matrix)
    if wheel is None:
        return plan, None
    fleet = FleetJudge(plan.targets, planner.catalog.matrix, planner.options.request.allow)
    findings = preloaded(plan.findings, fleet.judge(replace(inventory, preloaded=wheel.preloaded)))
    message = f"{CARRIED} is added, to show {listing(wheel.preloaded)} where NVIDIA's libraries are"
    findings.append(Finding(Code.MADE_FINDABLE, Verdict.RUNS, None, message))
    picks = tuple(each for each in plan.picks if each.build.name != CARRIED)  # an earlier one
    return replace(plan, picks=picks, findings=tuple(findings)), wheel


def doubt_unread(plan: Plan, planner: Planner) -> Plan:
    """Offline a wheel may stay unread, and pip or uv will install it without a look."""
    if not plan.unopened:
        return plan
    findings = never_read(plan.findings, plan.unopened, planner.options.request.allow)
    return replace(plan, findings=tuple(findings))


def check_output(output: Path, options: PipOptions) -> None:
    """Raises UsageError for a file that cannot be written, or that is one of the inputs."""
    if not output.parent.is_dir() or output.is_dir():
        cause = "it is a folder" if output.is_dir() else f"there is no folder {output.parent}"
        raise UsageError(f"cannot write {output}: {cause}")
    needs = (*options.request.needs, *options.request.constraints)
    inputs = [need.location.path for need in needs if need.location]
    inputs += options.pip.values("--requirement")  # one may hold only includes
    if os.path.realpath(output) in map(os.path.realpath, inputs):
        raise UsageError(f"{output} is an input too", hint="write to another file")


def provenance(config: Config, plan: Plan) -> list[str]:
    """The targets and the command, for a file's first comments."""
    command = command_line(["gpupip", config.command, *_deciding_words(config.argv)], "sh")
    return [*(describe(each)[0] for each in plan.targets), f"command: {command}"]


def source_caveats(plan: Plan) -> Iterator[Finding]:
    if compiled := [p.build.name for p in plan.picks if p.gpu and p.build.from_source and p.link]:
        message = f"pip and uv will compile {listing(compiled)} without regard to the target"
        fix = "make a wheel with 'gpupip build', and name its folder with --find-links"
        yield Finding(Code.SOURCE_BUILD, Verdict.RUNS, None, message, fix, warn=True)


def decline(plan: Plan, code: int) -> Declined:
    codes = dict.fromkeys(each.code for each in plan.findings if each.verdict is plan.verdict)
    if Code.INDEX_OUTAGE in codes:
        cause = "that index could change the answer"
        hint = "try again, or choose without it: --torch-index-url none"
    else:
        cause = f"the verdict is {plan.verdict}"
        hint = f"to write it anyway, add --allow {','.join(codes)}"
    return Declined(plan, code, f"nothing was written, because {cause}", hint)


def _deciding_words(argv: Sequence[str]) -> Iterator[str]:
    """The command without where its output goes, so that one request gives one file."""
    words = iter(argv)
    for word in words:
        if word in ("-o", "--output"):
            next(words, None)
        elif not re.fullmatch(r"--json|--quiet|-q+|--output=.*|-o.+", word):
            yield word
