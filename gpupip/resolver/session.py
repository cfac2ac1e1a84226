"""The state of one resolution: its request, targets, catalog and remembered answers."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import replace
from functools import cached_property

from gpupip.compat_matrix.build import Build
from gpupip.compat_matrix.findings import Finding
from gpupip.compat_matrix.fleet_judge import FleetJudge
from gpupip.compat_matrix.inventory import Edge, Extent, Inventory
from gpupip.compat_matrix.target import Target
from gpupip.environment.builds import read_environment
from gpupip.environment.distributions import Distribution
from gpupip.environment.python_code import with_installed_python
from gpupip.index_scrapers.catalog import Catalog
from gpupip.index_scrapers.project_files import Offer
from gpupip.requirement import Need
from gpupip.resolver.budget import Budget
from gpupip.resolver.demands import Demand, RequestRules, needs_of
from gpupip.resolver.direct import DirectNeeds, Prepare
from gpupip.resolver.facts import BuildFacts
from gpupip.resolver.offers import Offers, StandIn
from gpupip.resolver.request import Request
from gpupip.resolver.runtimes import with_home


class Session:
    """One request, with the targets, the indexes and the environment that it is resolved for."""

    def __init__(
        self,
        request: Request,
        targets: Sequence[Target],
        catalog: Catalog,
        installed: Mapping[str, Distribution],
        prepare: Prepare | None,
        surroundings: Callable[[], Inventory] | None = None,
        parent: Session | None = None,
        stand_in: StandIn | None = None,
    ) -> None:
        self.request, self.targets, self.catalog = request, targets, catalog
        self.installed, self._surroundings = installed, surroundings
        """What a solution may keep."""
        self.target = targets[0]
        """Stands for all of them where only the platform and the Python matter."""
        self.direct: DirectNeeds = parent.direct if parent else DirectNeeds(prepare, self.target)
        self.facts: BuildFacts = parent.facts if parent else BuildFacts(catalog, self.direct)
        self.budget: Budget = parent.budget if parent else Budget()
        self.rules = RequestRules(request, self.target)
        self.stand_in: StandIn | None = parent.stand_in if parent else stand_in
        self.offers = Offers(
            request, targets, catalog, installed, self.rules, self.direct, self.stand_in
        )
        self.fleet = FleetJudge(targets, catalog.matrix, request.allow)
        self.skipped_source = self.skipped_unknown = False
        """Whether a more tolerant search would have more to choose from."""
        self.first_demands: dict[str, Demand] = {}
        """What first brought each project in."""
        self.likely_torch: Offer | None = None
        """The last one around which a set was found."""
        self._stack_offers: dict[object, list[Offer]] = {}
        # These are keyed by identity, as hashing a build is slow. The values keep the builds alive.
        self._dependencies: dict[object, tuple[Build, list[Demand]]] = {}
        self._findings: dict[object, dict[object, tuple[Sequence[Build], list[Finding]]]] = {}
        if parent and self._judges_like(parent):
            self._findings = parent._findings
            if request.overrides == parent.request.overrides:
                self._dependencies = parent._dependencies
            if request.needs == parent.request.needs:
                self.first_demands = dict(parent.first_demands)

    def _judges_like(self, other: Session) -> bool:
        return (self.targets, self.request.allow) == (other.targets, other.request.allow)

    def varied(
        self,
        request: Request | None = None,
        targets: Sequence[Target] = (),
        *,
        without: Collection[str] = (),
    ) -> Session:
        """A session for a what-if, which shares everything that has been read.

        It cannot keep the installed packages that are named in *without*.
        """
        request, targets = request or self.request, targets or self.targets
        installed = {name: each for name, each in self.installed.items() if name not in without}
        return Session(request, targets, self.catalog, installed, None, lambda: self.present, self)

    @cached_property
    def present(self) -> Inventory:
        """The environment as it is."""
        if self._surroundings is not None:
            return self._surroundings()
        return Inventory(read_environment(self.installed.values()), Extent.EXACT)

    @cached_property
    def present_faults(self) -> list[Finding]:
        present = replace(self.present, builds=self.with_python(self.present.builds))
        return [each for each in self.fleet.judge(present) if each.verdict]

    def with_python(self, builds: Mapping[str, Build]) -> dict[str, Build]:
        """*builds*, with what their Python code uses of the others."""
        named, catalog = set(filter(self.offers.is_named, builds)), self.catalog
        builds = with_installed_python(builds, self.installed, catalog.matrix, catalog.cache, named)
        return catalog.with_python(builds, named)

    def inventory(self, builds: Iterable[Build], demands: Iterable[Demand]) -> Inventory:
        """*builds*, with what *demands* say of who asked for them."""
        named, edges, extras = set(), [], dict[str, frozenset[str]]()
        for demand in demands:
            extras[demand.name] = demand.need.extras.union(extras.get(demand.name, ()))
            if demand.kind == "user" and demand.need.location is None:
                named.add(demand.name)
            elif demand.by is not None and demand.kind == "package":
                edges.append(Edge(demand.by.name, demand.need))
            elif not self.offers.can_look_up(demand):  # it is asked for, though no build shows it
                edges.append(Edge("", demand.need))
        return Inventory(
            {build.name: build for build in builds},
            Extent.EXACT if self.request.no_deps else Extent.RESOLVED,
            frozenset(named),
            tuple(edges),
            extras,
            frozenset(self.rules.overrides),
            self.request.makes_findable,
        )

    def on(self, catalog: Catalog) -> Session:
        """A session for the same request on other indexes."""
        return Session(
            self.request,
            self.targets,
            catalog,
            self.installed,
            self.direct.build,
            lambda: self.present,
        )

    def lineage(self, name: str) -> list[Demand]:
        """The demand that first brought *name* in, the one that brought its asker in, and so on."""
        links: list[Demand] = []
        demand = self.first_demands.get(name)
        while demand is not None and demand not in links:
            links.append(demand)
            demand = self.first_demands.get(demand.by.name) if demand.by else None
        return links

    def chain(self, demand: Demand) -> str:
        """``app 1.0 requires models, and models 2.0 requires torch<2.6``."""
        above = self.lineage(demand.by.name) if demand.by else []
        links = [*(each for each in reversed(above) if each.by and each != demand), demand]
        return ", and ".join(map(str, links if len(links) < 4 else [links[0], links[-1]]))

    def roots(self) -> list[Demand]:
        added = (Demand(Need(name), "added") for name in sorted(self.request.added))
        return [*map(self.rules.adapt, (*self.direct.user_demands(self.request), *added))]

    def with_home(self, demands: Iterable[Demand], offer: Offer) -> list[Demand]:
        """The requirements of *offer* that can be looked up, each with the index of *offer*."""
        if self.stand_in is not None:
            return list(filter(self.offers.can_look_up, demands))
        return with_home(demands, offer, self.catalog.finder)

    def dependencies(self, build: Build, extras: frozenset[str] = frozenset()) -> list[Demand]:
        key = (id(build), extras)
        if key not in self._dependencies:
            needs = needs_of(build, self.target, extras)
            demands = [self.rules.adapt(Demand(need, "package", build)) for need in needs]
            self._dependencies[key] = (build, demands)
        return self._dependencies[key][1]

    def stack_offers(self, name: str, demands: Sequence[Demand]) -> list[Offer]:
        key = (name, frozenset((each.need, each.by is None, each.home) for each in demands))
        if key not in self._stack_offers:
            self._stack_offers[key] = list(self.offers.available(name, demands))
        return self._stack_offers[key]

    def judge_within(self, context: Inventory) -> Callable[[Sequence[Build], str], list[Finding]]:
        """The judge, for builds in *context*. A search asks about the same few many times."""
        extras = frozenset(each for each in context.extras.items() if each[1])
        key = (context.extent, context.named, frozenset(context.edges), context.overridden, extras)
        known = self._findings.setdefault(key, {})

        def judge(builds: Sequence[Build], about: str) -> list[Finding]:
            key = (about, *map(id, builds))
            if key not in known:
                known[key] = (builds, self.fleet.judge(context.holding(builds), about=about))
            return known[key][1]

        return judge
