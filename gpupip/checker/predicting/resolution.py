"""Chooses files for requirements that a file leaves to the index, as its installer would."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from itertools import chain

from gpupip.background import Background
from gpupip.checker.predicting.blind import Blind
from gpupip.checker.predicting.hints import (
    checkout_name,
    is_ordinary,
    is_tracked,
    may_hold_gpu_code,
    name_suggests_gpu,
)
from gpupip.checker.predicting.picks import (
    Installation,
    PredictedPackage,
    is_custom,
    is_native,
    settled,
)
from gpupip.checker.predicting.search import (
    FileSearch,
    Found,
    direct_offer,
    exact_version,
    unknown_build,
)
from gpupip.codes import Code
from gpupip.compat_matrix.build import Build
from gpupip.compat_matrix.findings import Verdict
from gpupip.compat_matrix.inventory import Edge
from gpupip.compat_matrix.packages import TORCH, is_runtime, traits
from gpupip.index_scrapers.project_files import Offer
from gpupip.lockfiles.model import Entry
from gpupip.requirement import MOST_TYPED, Need
from gpupip.resolver.budget import Budget
from gpupip.resolver.demands import needs_of
from gpupip.text import listing


def shown(need: Need) -> str:
    return need.name or _name_at(need) if need.url else str(need).replace("===", "==")


def _is_plain(name: str) -> bool:
    """Whether its version is all that matters."""
    return is_ordinary(name) or is_runtime(name)


def _name_at(need: Need) -> str:
    """The project at a bare address, if it is an sdist or is likely to hold GPU code."""
    offer, likely = direct_offer(need), checkout_name(str(need.url))
    return offer.name if offer else likely if name_suggests_gpu(likely) else ""


class Resolution:
    """The packages that one install of a file brings, and what is uncertain about them."""

    def __init__(
        self,
        search: FileSearch,
        entries: list[Entry],
        result: Installation,
        kept: Mapping[str, PredictedPackage],
        installed: Mapping[str, Build],
        *,
        whole: bool = False,
    ) -> None:
        """What is *installed* stays wherever it meets the requirements.

        Only for the *whole* is a package followed that has no bearing on a verdict.
        """
        self._skips = (lambda name: False) if whole else is_ordinary
        self.search, self.result, self.kept = search, result, kept
        self.installed = {n: Offer(n, b.version, build=b) for n, b in installed.items()}
        self.candidates, self.target, self.selection = (
            search.candidates,
            search.target,
            search.selection,
        )
        self.entries: dict[str, Entry] = {}
        self.roots: dict[str, list[Need]] = {}
        for entry in entries:
            if name := entry.need.name or _name_at(entry.need):
                known = self.entries.setdefault(name, entry)
                self.entries[name] = entry if entry.index and not known.index else known
                self.roots.setdefault(name, []).append(entry.need)
            elif not self.selection.locked:
                result.unread.append(checkout_name(str(entry.need.url)))
        # Whatever cannot be followed may well require the torch that a constraint pins.
        opaque = any(not (is_tracked(name) or is_ordinary(name)) for name in self.roots)
        for need in (
            self.selection.constraints if opaque and not self.candidates.can_ask(None) else ()
        ):
            if need.name == TORCH and TORCH not in self.entries:
                self.entries[TORCH], self.roots[TORCH] = Entry(need), []
        self._found: dict[tuple[object, ...], Found] = {}
        self.chosen: dict[str, Offer] = {}
        self.parents: dict[str, str] = {}
        self.in_conflict: set[str] = set()

    def limited(self, name: str, needs: Iterable[Need]) -> list[Need]:
        """Add the file's own requirements and constraints on *name*, or its overrides instead."""
        overrides = [need for need in self.selection.overrides if need.name == name]
        constraints = [need for need in self.selection.constraints if need.name == name]
        return [*(overrides or [*self.roots.get(name, ()), *needs]), *constraints]

    def find(self, name: str, needs: Iterable[Need]) -> Found:
        """An installed build that would do is the only offer."""
        if self._skips(name) and not is_tracked(name):
            return Found()
        pinned = exact_version(limited := self.limited(name, needs))
        if pinned and self._skips(name):
            return Found([Offer(name, pinned)])
        present = self.installed.get(name)
        if present and all(need.allows(present.version) and not need.url for need in limited):
            return Found([present])
        return self._on_indexes(name, limited)

    def _on_indexes(self, name: str, needs: list[Need]) -> Found:
        key = (name, *needs)
        if key not in self._found:
            self._found[key] = self.search.find(name, needs)
        return self._found[key]

    def offers(self, name: str, needs: Sequence[Need]) -> Iterator[Offer]:
        needs = [each for each in needs if each.specifier or each.url]
        limited, present = self.limited(name, needs), self.installed.get(name)

        def allowed(offers: Sequence[Offer]) -> Iterator[Offer]:
            versions = {each.version: each for each in reversed(offers)}
            for version in sorted(versions, reverse=True):
                if all(need.allows(version) for need in limited):
                    yield versions[version]

        # One look-up serves all who ask for an ordinary package, unless one wants a rare release.
        plain = not (is_tracked(name) or present or exact_version(needs))
        if plain and not any(each.url or each.specifier.prereleases for each in needs):
            usual = allowed(self.find(name, ()).offers)
            if first := next(usual, None):
                yield from chain([first], usual)
                return
        offers = self.find(name, needs).offers
        if offers and offers[0] is present:
            yield offers[0]
            offers = [] if exact_version(limited) else self._on_indexes(name, limited).offers
        yield from allowed(offers)

    def _read(self, offer: Offer) -> tuple[Build, str]:
        if _is_plain(offer.name):
            return self.candidates.by_version(offer.name, offer.version, self.target), ""
        # What somebody typed merits a closer look than each line of a freeze from PyPI.
        frozen = len(self.entries) > MOST_TYPED and offer.index is not None and offer.index.is_pypi
        return self.candidates.read(offer, named=offer.name in self.entries and not frozen)

    def edges(self, offer: Offer, extras: frozenset[str]) -> list[Need]:
        if self.selection.locked or self._skips(offer.name) or is_runtime(offer.name):
            return []
        stack = traits(offer.name).in_stack
        return [
            need
            for need in needs_of(self.candidates.outline(offer), self.target, extras)
            if need.name not in self.selection.provided
            and need.name not in self.kept
            and (is_tracked(need.name) or (self.search.ask and not stack))
        ]

    def choose(self, budget: Budget) -> list[tuple[str, Need]]:
        """Fills ``chosen`` and ``parents``, and returns who requires what, level by level."""
        background = Background(0 if self.candidates.settings.offline else 16)
        try:
            overridden = (need.name for need in self.selection.overrides)
            blind = Blind(self, self.roots, overridden, background)
            choices, self.in_conflict = blind.choose(budget), blind.in_conflict
        finally:
            background.close()
        edges, names = [], list(self.roots)
        for name in names:
            if name in choices:
                self.chosen[name] = choices[name].offer
                for need in self.edges(self.chosen[name], choices[name].extras):
                    edges.append((name, need))
                    self.parents.setdefault(need.name, name)
                    names += [] if need.name in names else [need.name]
        return edges

    def _fails(self, name: str, need: Need) -> bool:
        overridden = any(each.name == need.name for each in self.selection.overrides)
        if overridden or not is_tracked(need.name) or name == need.name:
            return False
        if need.name not in self.chosen:
            return traits(need.name).in_stack and need.name not in self.roots
        return not need.allows(self.chosen[need.name].version)

    def run(self) -> None:
        edges = self.choose(Budget())
        reads = self.candidates.each(partial(self._read, offer) for offer in self.chosen.values())
        builds = dict(zip(self.chosen, reads, strict=True))
        self.result.edges += (Edge(name, need) for name, need in edges)
        asked: dict[str, list[Need]] = {}
        for _, need in edges:
            asked.setdefault(need.name, []).append(need)
        for name in dict.fromkeys([*self.roots, *asked]):
            needs = self.limited(name, asked.get(name, ()))
            bounds = [each for each in asked.get(name, ()) if each.specifier or each.url]
            found = self.find(name, bounds)
            if bounds and not found.offers and (name in builds or name in self.roots):
                found = self.find(name, [] if name in self.roots else bounds[:1])
            if name in builds:
                self._record(*builds[name], found, needs)
            else:
                self._record_absence(name, found, needs)
        for name, need in edges:
            if self._fails(name, need) and need.name in self.chosen:
                self._conflict(name, need)

    def _conflict(self, name: str, need: Need) -> None:
        pick, other = self.result.picks[name], self.chosen[need.name]
        if pick.gpu or traits(need.name).in_stack:
            message = f"{pick.build.label} requires {need}, and the file gives {other.version}"
            self.result.remark(Code.CONFLICT, Verdict.FAILS, name, message)

    def _record(self, build: Build, outage: str, found: Found, needs: list[Need]) -> None:
        name, result = build.name, self.result
        offer, entry, parent = self.chosen[name], self.entries.get(name), self.parents.get(name, "")
        if _is_plain(name):
            result.picks[name] = PredictedPackage(build, entry, parent)
            return
        pure = offer.link is not None and offer.link.is_wheel and offer.link.parts.platform == "any"
        suspect = traits(name).in_stack or (not pure and may_hold_gpu_code(name, offer.version))
        if offer.link is not None and is_native(offer.link):
            suspect = suspect or is_custom(offer.link) or any(need.url for need in needs)
        elif offer.link is None and offer.build is None and suspect:
            build = unknown_build(name, offer.version, "its index was not asked for it")
        pick = result.picks[name] = settled(build, entry, suspect=suspect, parent=parent)
        if pick.gpu:
            self._doubts(pick, found, needs)
        elif offer.link is None or pick.unread:
            result.picks[name] = replace(pick, unread=not (pure and self.selection.locked))
            self._outage([*found.outages, outage])

    def _outage(self, causes: list[str]) -> None:
        """With torch settled by the file, what could not be looked up is only listed."""
        settled_torch = exact_version(self.limited(TORCH, ())) or self.selection.locked
        verdict = Verdict.RUNS if settled_torch else Verdict.UNKNOWN
        self.result.note_outage(next(filter(None, causes), ""), verdict)

    def _record_absence(self, name: str, found: Found, needs: list[Need]) -> None:
        result, entry = self.result, self.entries.get(name)
        at = entry.need.location if entry else result.location(self.parents.get(name))
        asked = listing(dict.fromkeys(map(shown, needs)))
        if found.absent:
            message = f"{asked} {found.absent}"
            result.cannot_install(name, message, at, self.target.platform, found.fix)
        elif name_suggests_gpu(name):
            source = any(need.url for need in needs) or self.search.compiles(name)
            why = "is built from source" if source else "was not found without asking its index"
            message = "; ".join([f"{asked} {why}, so it is not judged", *found.outages[:1]])
            fix = "name a wheel instead" if source else "pin it, or check with the network"
            result.remark(Code.UNKNOWN_BUILD, Verdict.UNKNOWN, name, message, at, fix=fix)
        elif not _is_plain(name):
            result.unread.append(name)
            self._outage(found.outages)

    def _doubts(self, pick: PredictedPackage, found: Found, needs: list[Need]) -> None:
        """Say what could make the real installation differ from this one."""
        build, result = pick.build, self.result
        name, pinned = build.name, exact_version(needs) or any(need.url for need in needs)
        if found.unlisted:
            index = self.candidates.channel_index(build.channel)
            message = f"{build.label} is on no index that the file names, so a plain install fails"
            fix = f"add the line --extra-index-url {index}"
            result.remark(Code.MISSING_INDEX, Verdict.RUNS, name, message, fix=fix, warn=True)
        if found.unasked and found.outages:
            message = f"{found.outages[0]}; another {name} than {build.label} may be installed"
            result.remark(Code.INDEX_UNREACHABLE, Verdict.UNKNOWN, name, message)
        elif found.unasked and (pick.entry is not None or name == TORCH):
            searched = listing(found.unasked)
            message = f"{searched} was not asked; if it has its own {name}, that is not judged"
            result.remark(Code.INDEX_NOT_ASKED, Verdict.RUNS, name, message, warn=True)
        source, settings = self.chosen[name].index, self.candidates.settings
        if source and source.url in (*settings.find_links, *settings.extra_index_urls):
            message = (
                f"{build.label} comes from {source}, which is in pip's settings, not in the file"
            )
            result.remark(Code.CONFIGURED_INDEX, Verdict.RUNS, name, message, warn=True)
        pin = f"{name}=={build.version}"
        if name == TORCH and pick.entry is None:
            message = f"torch is not listed; {pick.parent} brings in {build.label}"
            result.remark(
                Code.TORCH_NOT_LISTED, Verdict.RUNS, name, message, fix=f"add {pin}", warn=True
            )
        if not pinned and (pick.entry is not None or name == TORCH):
            seen = "today" if self.candidates.can_ask(None) else "among the releases in the matrix,"
            message = f"{name} is not pinned and can drift; {seen} that gives {build.label}"
            result.remark(Code.UNPINNED, Verdict.RUNS, name, message, fix=f"pin {pin}")
