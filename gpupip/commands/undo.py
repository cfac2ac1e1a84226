"""``undo``: puts back what the last ``install``, ``uninstall`` or ``doctor --fix`` changed.

Nothing is judged, since the set that was there may well be one that gpupip would refuse.
"""

from __future__ import annotations

import os
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from packaging.specifiers import SpecifierSet

from gpupip.commands.command_words import hinted_command
from gpupip.commands.machines import TargetFinder
from gpupip.commands.planning import Planner
from gpupip.commands.reporter import Reporter, confirm
from gpupip.compat_matrix.packages import TORCH
from gpupip.environment import links
from gpupip.environment.destination import Destination
from gpupip.environment.environment import Environment
from gpupip.environment.journal import Journal, read_journal, write_journal
from gpupip.errors import GpupipError
from gpupip.index_scrapers.torch_index import TorchIndex
from gpupip.installer import guard, history, placement, removal
from gpupip.installer.choice import choose_tool
from gpupip.installer.findable import needed_links
from gpupip.installer.history import History, Package
from gpupip.installer.shared_files import find_shared
from gpupip.installer.toolchain import BuildRules
from gpupip.locks import folder_lock
from gpupip.requirement import Need
from gpupip.resolver.plan import Hint
from gpupip.settings.plan_commands import UndoSettings
from gpupip.text import listing
from gpupip.urls import local_path


@dataclass(frozen=True)
class Undone:
    """What ``undo`` put back and removed, or would have in a dry run."""

    command: str = ""
    """The one that is undone; empty if there is none."""
    restored: Sequence[tuple[str, Package]] = ()
    removed: Sequence[tuple[str, Package]] = ()
    lost: Sequence[tuple[str, Package]] = ()
    """What no index or file can give back."""
    dry_run: bool = False

    @property
    def exit_code(self) -> int:
        return int(bool(self.lost))

    def to_json(self) -> dict[str, Any]:
        groups = {"restored": self.restored, "removed": self.removed, "lost": self.lost}
        listed = {
            key: [{"name": name, "version": each.version} for name, each in packages]
            for key, packages in groups.items()
        }
        return {"undone": self.command or None, **listed, "dry_run": self.dry_run}


def described(packages: Sequence[tuple[str, Package]]) -> str:
    return listing(f"{name} {each.version}" for name, each in packages)


def undo(config: UndoSettings, reporter: Reporter) -> Undone:
    with Planner(TargetFinder(config, reporter), TORCH) as planner:
        destination = Destination(planner.options.destination.interpreter)
        planner.options = replace(planner.options, destination=destination)
        dry_run = planner.options.pip.has("--dry-run")
        with folder_lock(destination.folders[0], planner.catalog.progress):
            last = history.read_history(destination)
            if last is None:
                return Undone(dry_run=dry_run)
            result, since = _worked_out(last, destination)
            if dry_run:
                return replace(result, dry_run=True)
            planner.toolchain.check()
            _get_consent(planner, result, since)
            _put_back(planner, last, result)
            history.forget(destination)
            return result


def _worked_out(last: History, destination: Destination) -> tuple[Undone, list[str]]:
    """Also the packages that another program has changed since."""
    now = history.list_packages(destination)
    after = now if last.after is None else last.after
    half_written = set(read_journal(destination.folders[0]).touched)
    changed = {*history.differing(last.before, after), *half_written}
    names = sorted(changed & {*history.differing(last.before, now), *half_written})
    olds = [(name, last.before[name]) for name in names if name in last.before]
    lost = [(name, each) for name, each in olds if _is_lost(each)]
    restored = [each for each in olds if each not in lost]
    removed = [(name, now[name]) for name in names if name in now and name not in last.before]
    since = [name for name in history.differing(after, now) if name in names or name not in changed]
    return Undone(last.command, restored, removed, lost), since


def _is_lost(package: Package) -> bool:
    is_local = package.url.startswith("file:")
    return package.irreplaceable or (is_local and not local_path(package.url).exists())


def _get_consent(planner: Planner, result: Undone, since: Sequence[str]) -> None:
    """Without a terminal it goes ahead, unless the result would be a set that never existed."""
    if planner.config.flag("yes"):
        return
    risks = [f"{listing(since)} changed after that {result.command}"] if since else []
    risks += [f"{described(result.lost)} cannot be brought back"] if result.lost else []
    if planner.can_ask and not planner.config.json:
        for risk in risks:
            planner.reporter.say("warning", risk)
        for verb, packages in (("put back", result.restored), ("remove", result.removed)):
            if packages:
                planner.reporter.tell(f"  {verb} {described(packages)}")
        if not confirm(planner.reporter, f"Undo the last {result.command}?"):
            raise GpupipError("nothing was changed")
    elif risks:
        command = hinted_command(planner.config, Hint("", ("--yes",)))
        raise GpupipError(listing(risks), hint=f"nothing was changed. To go ahead:\n{command}")


def _put_back(planner: Planner, last: History, result: Undone) -> None:
    """The old packages come first, so that nothing is removed if they cannot be had."""
    catalog, destination = planner.catalog, planner.options.destination
    target, folder = planner.finder.any_targets()[0], destination.folders[0]
    olds = {name: each for name, each in result.restored if name != links.NAME}
    if olds:
        with catalog.progress.task(f"putting back {listing(olds)}"):
            _install(planner, last, olds)
    placement.sweep(list(read_journal(folder).touched), destination)
    write_journal(folder, Journal())
    present = destination.visible()
    going = [present[name] for name, _ in result.removed if name in present]
    if going:
        shared = find_shared(going, (each for each in present.values() if each not in going))
        for each in removal.remove(going, shared, planner.toolchain, catalog, target):
            planner.reporter.say("warning", f"files of {each.owner.name} could not be restored")
    else:
        guard.refresh(destination.interpreter, [target], catalog)
    if links.NAME in last.before:
        environment = Environment.read(destination.interpreter, catalog.cache)
        needed_links(environment, folder, target, catalog.matrix).apply()


def _install(planner: Planner, last: History, olds: dict[str, Package]) -> None:
    """From the indexes of the command that is undone, and those that are configured now."""
    settings, named = planner.catalog.settings, planner.options.pip.named("--index-url")
    typed = any(each.source != "configuration" for each in named)
    settings = replace(
        settings,
        index_url=(not typed and os.path.expandvars(last.index_url)) or settings.index_url,
        extra_index_urls=_joined(settings.extra_index_urls, last.extra_index_urls),
        find_links=_joined(settings.find_links, last.find_links),
        no_index=settings.no_index or (last.no_index and not typed),
    )
    index = TorchIndex(settings.torch_index_url)
    pages = [index.page(e.channel, name) for name, e in olds.items() if e.channel and not e.url]
    needs = [
        Need(name, url=os.path.expandvars(each.url), editable=each.editable)
        if each.url
        else Need(name, SpecifierSet(f"==={each.version}"))
        for name, each in olds.items()
    ]
    with tempfile.TemporaryDirectory(prefix="gpupip-", ignore_cleanup_errors=True) as scratch:
        tool = choose_tool(planner.toolchain)(planner.toolchain, settings, Path(scratch))
        rules = BuildRules(find_links=tuple(pages))
        try:
            tool.install_sources(needs, planner.options.destination, rules)
        except GpupipError as error:
            error.hint = (
                "nothing was removed. Name the old packages' index with -i or -f, and undo again"
            )
            raise


def _joined(configured: Sequence[str], recorded: Sequence[str]) -> tuple[str, ...]:
    there = (each for each in recorded if "://" in each or os.path.exists(each))
    return tuple(dict.fromkeys([*configured, *map(os.path.expandvars, there)]))
