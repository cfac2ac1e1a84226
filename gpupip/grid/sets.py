"""A grid's rows for several projects: each build of torch, with a whole set around it."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cache, partial
from itertools import groupby, islice

from gpupip.compat_matrix.build import Build
from gpupip.compat_matrix.findings import Verdict, worst
from gpupip.compat_matrix.inventory import Extent, Inventory
from gpupip.compat_matrix.judge import judge, judge_package
from gpupip.compat_matrix.matrix import Matrix
from gpupip.compat_matrix.packages import TORCH, platform_name, traits
from gpupip.compat_matrix.rules.linking import is_for_another_torch
from gpupip.compat_matrix.target import Target
from gpupip.grid.advice import recommend
from gpupip.grid.rows import Cell, Row, Rows
from gpupip.index_scrapers.project_files import Offer
from gpupip.requirement import Need
from gpupip.resolver.known_sets import KnownSets


@dataclass(frozen=True)
class SetRow(Row):
    """A build of torch, whose one setting is the newest set that loads beside it."""

    sets: Sets

    def judge(self, matrix: Matrix, *targets: Target) -> Cell:
        """Where a package of that set fails on *targets*, an older build of it may do."""
        cell = super().judge(matrix, *targets)
        faults = {each.package for each in cell.findings if each.verdict > Verdict.DEGRADED}
        if not faults or faults & {TORCH, None}:
            return cell
        beside = self.sets.beside(self.build, self.named, targets)
        return Row.judge(replace(self, settings=(beside,)), matrix, *targets) if beside else cell


class Sets:
    """Finds the sets for one platform, by the resolver's search."""

    def __init__(
        self, matrix: Matrix, rows: Rows, needs: Iterable[Need], pythons: Sequence[Target] = ()
    ) -> None:
        """Every build must meet *needs*, and have a wheel for each of *pythons*."""
        self._matrix, self._rows, self._pythons = matrix, rows, pythons
        self._needs: dict[str, list[Need]] = {}
        for need in needs:
            self._needs.setdefault(platform_name(need.name, rows.host.platform), []).append(need)
        self._installable = cache(self._find_installable)
        self._loading: dict[tuple[int, str], list[Offer]] = {}

    def of(self, projects: Sequence[str]) -> list[SetRow]:
        """Every build of torch beside which all of *projects* load, newest first."""
        names = tuple(platform_name(each, self._rows.host.platform) for each in projects)
        return [
            SetRow(row.build, (beside,), row.files, self, named=names)
            for row in self._installable(TORCH)
            if (beside := self.beside(row.build, names, (self._rows.host,)))
        ]

    def beside(
        self, torch: Build, names: Sequence[str], targets: tuple[Target, ...]
    ) -> tuple[Build, ...]:
        """The newest builds of *names* that work with *torch*, and what they bring; or nothing."""
        search = KnownSets(self._matrix, targets, partial(self._offers, torch))
        found = search.around(torch, [*map(Need, names)])
        if found is None:
            return ()
        builds = {each.name: each for each in (*self._rows.compilers(torch), *found.builds)}
        return tuple(each for each in builds.values() if each.name != TORCH)

    def _find_installable(self, name: str) -> list[Row]:
        builds = self._rows.builds(name, *self._needs.get(name, ()))
        rows = (Row(each, (), self._rows.files(each)) for each in builds)
        return [row for row in rows if all(map(row.installs_on, self._pythons))]

    def _offers(self, torch: Build, name: str) -> list[Offer]:
        """The few builds that load beside *torch*, which is the same for every GPU and driver."""
        key = id(torch), name
        if key not in self._loading:
            builds = (row.build for row in self._installable(name))
            self._loading[key] = [
                Offer(name, each.version, build=each) for each in builds if self._loads(each, torch)
            ]
        return self._loading[key]

    def _loads(self, build: Build, torch: Build) -> bool:
        if traits(build.name).role != "extension":
            return True
        if is_for_another_torch(build, torch):
            return False
        pair = Inventory.of([torch, build], Extent.PARTIAL)
        faults = judge_package(build.name, pair, self._rows.host, self._matrix)
        return worst(each for each in faults if not each.add) is not Verdict.FAILS


def best_sets(
    rows: Sequence[SetRow], matrix: Matrix, target: Target, known: dict[tuple[object, ...], Verdict]
) -> list[Cell]:
    """What ``recommend`` takes of *rows*, judging only those that could change that.

    A set is no better than a part of it, so *known* keeps the verdicts on *target* for later
    calls, by the ``id`` of torch's build and the names beside it. Where no set works, the answer
    is the set of the newest torch that works by itself, whose findings say why.
    """

    def of_torch(row: Row) -> Verdict:
        key = (id(row.build),)
        if key not in known:
            known[key] = worst(judge(Inventory.of([row.build]), target, matrix))
        return known[key]

    def at_best(row: Row) -> Verdict:
        pairs = (known.get((id(row.build), name), Verdict.RUNS) for name in row.named)
        return max(of_torch(row), *pairs)

    cells: list[Cell] = []
    worst_of_use = Verdict.DEGRADED
    for _, release in groupby(rows, key=lambda row: row.build.version.public):
        for row in release:
            if row.suits(target) and at_best(row) <= worst_of_use:
                cells.append(row.judge(matrix, target))
                known[(id(row.build), *row.named)] = cells[-1].verdict
        verdict = min((cell.verdict for cell in cells), default=Verdict.FAILS)
        if verdict is Verdict.RUNS:
            break
        if verdict is Verdict.DEGRADED:
            worst_of_use = Verdict.RUNS
    if best := recommend(cells):
        return best
    usable = (row for row in rows if row.suits(target) and of_torch(row) <= Verdict.DEGRADED)
    return [Row.judge(row, matrix, target) for row in islice(usable, 1)]
