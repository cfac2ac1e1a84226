"""Requirements with who made them, and the user's constraints and overrides on them."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Literal

from packaging.specifiers import SpecifierSet

from gpupip.compat_matrix.build import Build
from gpupip.compat_matrix.findings import Finding
from gpupip.compat_matrix.packages import TORCH, platform_name, traits
from gpupip.compat_matrix.target import Target
from gpupip.requirement import Need
from gpupip.resolver.request import Request


@dataclass(frozen=True)
class Demand:
    """A requirement or a constraint on one project, with who states it."""

    need: Need
    kind: Literal[
        "user", "constraint", "override", "package", "installed", "inherited", "added", "bound"
    ]
    """``installed`` moves with torch; ``inherited`` is a later release's upper bound; ``added``
    and ``bound`` are the loop's, for what *by* needs and does not declare."""
    by: Build | None = None
    shallow: bool = False
    """It is enough that a matching release exists."""
    home: str = ""
    """The index that the requiring build comes from, which has what no other index does."""
    home_only: bool = False
    """The project is a part of that build, so no other index competes with *home* for it."""
    because: Finding | None = None
    """The fault that it removes."""

    @classmethod
    def any_of(cls, name: str, specifier: str = "") -> Demand:
        """A demand of gpupip's own, for a what-if."""
        return cls(Need(name, SpecifierSet(specifier)), "user")

    @property
    def name(self) -> str:
        return self.need.name

    @property
    def only_limits(self) -> bool:
        """A bound inherited on torchvision brings no torchvision in. One on torch brings torch."""
        return self.kind == "inherited" and self.name != TORCH

    def __str__(self) -> str:
        need, place = self.need, self.need.location
        if self.kind == "inherited" and self.by is not None:
            return f"{self.by.label} requires {need}, and much older releases merely say less"
        if self.because is not None:
            return f"{need}, because {self.because.message}"
        if self.kind == "bound":
            return f"{need} is preferred"
        if self.by is not None:
            return f"{self.by.name} {self.by.version} requires {need}"
        if self.kind == "installed":
            return f"{need.name} is installed, and must move with torch"
        if self.kind == "added":
            return f"{need.name} was added, since a package needs it"
        if self.kind == "user":
            return f"{place} requires {need}" if place else f"you asked for {need}"
        return f"the {self.kind} {need}{f' at {place}' if place else ''} applies"


class RequestRules:
    """What the request does to every requirement."""

    def __init__(self, request: Request, target: Target) -> None:
        self._target = target
        self.overrides = self._by_name(request.overrides, "override")
        self._constraints = self._by_name(request.constraints, "constraint")
        self._hashes: dict[str, frozenset[str]] = {}
        for need in (*request.needs, *request.constraints):
            if need.hashes and need.applies(target.markers):
                self._hashes[need.name] = (
                    self._hashes.get(need.name, need.hashes) & need.hashes or need.hashes
                )

    def _by_name(
        self, needs: Iterable[Need], kind: Literal["constraint", "override"]
    ) -> dict[str, list[Demand]]:
        demands: dict[str, list[Demand]] = {}
        for need in map(self._for_platform, needs):
            if need.applies(self._target.markers):
                demands.setdefault(need.name, []).append(Demand(need, kind))
        return demands

    def _for_platform(self, need: Need) -> Need:
        name = platform_name(need.name, self._target.platform)
        if name == need.name or need.url:
            return need
        # The port's versions end in .postN, which "==3.3.0" would not match.
        clauses = (
            f"{each}.*"
            if each.operator == "==" and each.version.replace(".", "").isdecimal()
            else str(each)
            for each in need.specifier
        )
        return replace(need, name=name, specifier=SpecifierSet(",".join(clauses)))

    def adapt(self, demand: Demand) -> Demand:
        """The demand as it stands on this platform, and under any override."""
        need = self._for_platform(demand.need)
        # An extension's pin on torch is a fact about its binary, which no override changes.
        binary = demand.by is not None and traits(demand.by.name).in_stack and need.name == TORCH
        if need.name in self.overrides and not binary:
            need = replace(
                need, specifier=SpecifierSet(), url=None, hashes=frozenset(), editable=False
            )
        return replace(demand, need=need)

    def limits(self, name: str) -> list[Demand]:
        """What bounds *name* without asking for it."""
        return self.overrides.get(name) or self._constraints.get(name, [])

    def hashes(self, name: str) -> frozenset[str]:
        return self._hashes.get(name, frozenset())


def needs_of(build: Build, target: Target, extras: frozenset[str]) -> list[Need]:
    """What *build* requires of other projects, also through ``all = ["project[a,b]"]``."""
    needs = list(build.requirements(target, extras=extras))
    own = extras.union(*(need.extras for need in needs if need.name == build.name))
    if own != extras:
        return needs_of(build, target, own)
    return [replace(need, marker=None) for need in needs if need.name != build.name]
