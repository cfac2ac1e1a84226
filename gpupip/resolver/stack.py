"""Finds the sets of torch and its companions that work together, best first.

Newest torch is the first criterion, so the search runs through torch's builds and completes
each in turn. It takes an unread wheel at its best, and reads it only when it would win.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import chain, groupby

from packaging.version import Version

from gpupip.codes import Code, Topic
from gpupip.compat_matrix.build import Build
from gpupip.compat_matrix.findings import Finding, Verdict
from gpupip.compat_matrix.from_source import planned_build
from gpupip.compat_matrix.inventory import Extent, Inventory
from gpupip.compat_matrix.packages import TORCH, follows_torch, known_packages, traits
from gpupip.compat_matrix.ranking import rank
from gpupip.compat_matrix.rules.libraries import choose_libraries
from gpupip.compat_matrix.rules.linking import cxx_imports, is_for_another_torch, needs_torch
from gpupip.environment.builds import is_vendor_build, needs_cxx_exports
from gpupip.index_scrapers.project_files import Offer
from gpupip.requirement import Need
from gpupip.resolver.demands import Demand
from gpupip.resolver.facts import BuildFacts
from gpupip.resolver.offers import is_pin
from gpupip.resolver.session import Session


@dataclass(frozen=True)
class Tolerance:
    """What a search settles for. Each step is taken only when the one before finds nothing."""

    source: bool = False
    unknown: bool = False


@dataclass(frozen=True)
class StackSet:
    """One torch with the GPU packages that were chosen to go with it."""

    offers: tuple[Offer, ...]
    extras: frozenset[tuple[str, str]] = frozenset()
    """Each member's name with an extra that was asked of it."""
    beside: frozenset[tuple[str, Version]] = frozenset()
    """The wheels that it was judged beside."""
    builds: tuple[Build, ...] = field(default=(), compare=False)
    """One for each offer."""
    findings: tuple[Finding, ...] = field(default=(), compare=False)
    sought: frozenset[str] = field(default=frozenset(), compare=False)
    """The C++ symbols that it stands or falls by, and that its torch has yet to be asked for."""

    def offer(self, name: str) -> Offer | None:
        """The member of that name. Any triton stands for the one that torch brings."""
        exact = next((offer for offer in self.offers if offer.name == name), None)
        if exact is not None or traits(name).role != "compiler":
            return exact
        return next((each for each in self.offers if traits(each.name).role == "compiler"), None)

    def meets(self, demand: Demand) -> bool:
        need, offer = demand.need, self.offer(demand.name)
        if offer is None:
            return demand.only_limits
        stand_in = offer.name != need.name
        return stand_in or (offer.meets(need) and need.extras <= self.extras_of(need.name))

    def extras_of(self, name: str) -> frozenset[str]:
        return frozenset(extra for member, extra in self.extras if member == name)


@dataclass
class Rejections:
    """Why the sets around one torch were turned down, newest companion first."""

    findings: list[Finding] = field(default_factory=list)
    unmet: list[list[Demand]] = field(default_factory=list)
    """Demands on one project that no file meets."""
    wanted: bool = True
    """Whether anybody will read it. If not, what plainly fails is not even judged."""


class StackSearch:
    """One question: these demands on the stack, beside these other wheels with GPU code."""

    def __init__(
        self,
        session: Session,
        demands: Sequence[Demand],
        outside: Sequence[Build] = (),
        tolerance: Tolerance = Tolerance(),
    ) -> None:
        self.session, self.demands, self.outside = session, demands, outside
        self.tolerance = tolerance
        self._facts, self._offers = session.facts, session.offers
        self._wanted = frozenset(each.name for each in demands if not each.only_limits)
        lineage = [each for build in outside for each in session.lineage(build.name)]
        # Most packages require torch, and only a pin among them tells the judge anything.
        telling = (e for e in demands if e.name != TORCH or e.by is None or is_pin(e.need))
        context = session.inventory((), [*telling, *lineage])
        self._judge_whole = session.judge_within(context)
        self._judge_part = session.judge_within(replace(context, extent=Extent.PARTIAL))
        self._judge_alone = session.judge_within(Inventory.of((), Extent.PARTIAL))
        self._extras = frozenset(
            (each.name, extra) for each in demands for extra in each.need.extras
        )
        self._deps = not session.request.no_deps
        companions = any(traits(name).role == "extension" for name in self._wanted)
        implied = companions or any(map(needs_torch, outside))
        self.has_torch = TORCH in self._wanted or (implied and self._deps)

    def demands_on(self, name: str) -> list[Demand]:
        return [demand for demand in self.demands if demand.name == name]

    def about(self, name: str) -> list[Demand]:
        """The demands on *name*, with the user's constraints and overrides."""
        return self.demands_on(name) + self.session.rules.limits(name)

    def torch_groups(self) -> Iterator[list[Offer | None]]:
        """The torch builds to try, a release at a time. What is installed comes first."""
        if not self.has_torch:
            yield [self._offers.kept(TORCH, ())]  # not part of the answer, but it must be met
            return
        demands = self.demands_on(TORCH)
        kept = self._offers.kept(TORCH, demands)
        if kept is not None and not self._offers.upgrades(TORCH):
            yield [kept]
            if self.protects(kept):
                return
            kept = None
        offers: Iterable[Offer] = self._offers.available(TORCH, demands)
        if kept is not None:
            offers = sorted([kept, *offers], key=lambda each: each.release, reverse=True)
        for _, group in groupby(offers, key=lambda each: each.release):
            yield list(group)

    def protects(self, torch: Offer) -> bool:
        """Whether this is a vendor's build that may work, which only the user replaces."""
        if torch.installed is None or not is_vendor_build(torch.installed):
            return False
        findings = self.session.fleet.judge(Inventory.of([self._facts.known(torch)]))
        return all(finding.verdict is not Verdict.FAILS for finding in findings)

    def is_possible(self) -> bool:
        """Whether some set may work. It reads no wheel."""
        if any(map(self._fails_beside_any_torch, self.outside)):
            return False
        likely, needs = self.session.likely_torch, [each.need for each in self.about(TORCH)]
        fits = likely and self.has_torch and all(map(likely.meets, needs))
        # Only what is installed may keep the search from a torch that an index offered before.
        first = [likely] if fits and TORCH not in self.session.installed else []
        for torch in chain(first, chain.from_iterable(self.torch_groups())):
            if next(self.complete(torch), None) is not None:
                self.session.likely_torch = torch
                return True
        return False

    def _adapts(self, wheel: Build) -> bool:
        """Whether it may have a library for each torch or CUDA, and load the one that suits."""
        return choose_libraries(wheel, None, self.session.target) is not wheel

    def _fails_beside_any_torch(self, wheel: Build) -> bool:
        return not self._adapts(wheel) and _lacks_code(self._judge_part(self.outside, wheel.name))

    def _fails_by_itself(self, torch: Offer | None) -> bool:
        """Judged once for all searches, where each release of a GPU wheel has its own."""
        if torch is None or torch.installed or torch.from_source:
            return False
        return _lacks_code(self._judge_alone([self._facts.known(torch)], TORCH))

    def sets(self) -> Iterator[StackSet]:
        """Working sets, best first."""
        sets = chain.from_iterable(map(self.ranked, self.torch_groups()))
        first = next(sets, None)
        if first is None:
            return
        yield from self._upgraded(first)
        yield first
        yield from sets

    def _upgraded(self, kept: StackSet) -> Iterator[StackSet]:
        """As in pip, upgrading a companion moves torch if a newer companion needs that."""
        torch = kept.offer(TORCH)
        upgraded = [each for each in kept.offers if self._offers.upgrades(each.name)]
        if not upgraded or torch is None or torch.installed is None or torch in upgraded:
            return
        groups = self.torch_groups()
        next(groups)
        best = next(chain.from_iterable(map(self.ranked, groups)), None)
        pairs = [(old, best and best.offer(old.name)) for old in upgraded]
        if best and any(new and new.version.release > old.version.release for old, new in pairs):
            yield best

    def ranked(self, torches: Sequence[Offer | None]) -> Iterator[StackSet]:
        """The working sets of one torch release, best first."""
        done: set[StackSet] = set()
        while True:
            firsts = (
                next((each for each in self.complete(torch) if each not in done), None)
                for torch in torches
            )
            best = min(filter(None, firsts), key=self._rank, default=None)
            if best is None:
                return
            unread = [offer for offer in best.offers if not self._facts.is_settled(offer)]
            if unread:
                # A companion is small, and may rule out a torch that need then not be read.
                self._facts.learn(unread[-1])
            elif best.sought and (host := best.offer(TORCH)):
                self._facts.look_up(host, best.sought)
            else:
                done.add(best)
                yield best

    def _rank(self, candidate: StackSet) -> tuple[object, ...]:
        return rank(candidate.builds, candidate.findings, self._precedence(candidate.offer(TORCH)))

    def _precedence(self, offer: Offer | None) -> int:
        """Lower for a source that is more the user's own."""
        if offer and offer.build:
            stand_in, channel = self.session.stand_in, offer.build.channel
            present = stand_in and stand_in.present.get(TORCH)
            same = present and present.build and present.build.channel == channel
            return 0 if same else 1 + bool(channel)
        return self.session.catalog.finder.precedence(offer.link) if offer and offer.link else 0

    def complete(self, torch: Offer | None, trail: Rejections | None = None) -> Iterator[StackSet]:
        """The sets around one torch that work as far as is known."""
        if trail is None and self._fails_by_itself(torch):
            return
        trail = trail or Rejections(wanted=False)
        chosen = {TORCH: torch} if torch is not None else {}
        blocking = self._barred(torch) or self._blocking(chosen, self._judge(chosen))
        if blocking:
            trail.findings += blocking
            return
        demands = [demand for demand in self.demands if demand.name != TORCH]
        if torch is not None and self.has_torch:
            own = self._stack_demands(torch, None)
            compiler = next((d.name for d in own if traits(d.name).role == "compiler"), None)
            if compiler is None and not self._facts.is_settled(torch):
                compiler = _usual_compiler(self._facts.known(torch))
            demands = [_as_compiler(demand, compiler) for demand in demands] + own
        yield from self._extend(chosen, demands, trail)

    def _barred(self, torch: Offer | None) -> list[Finding]:
        """Why this torch cannot be, where the environment keeps to another CUDA major."""
        major, clash = self.session.request.cuda_major or (None, None)
        cuda = self._facts.known(torch).contents.cuda if torch and self.has_torch else None
        return [clash] if clash and cuda and cuda.major != major else []

    def _extend(
        self, chosen: Mapping[str, Offer], demands: list[Demand], trail: Rejections
    ) -> Iterator[StackSet]:
        wanted = (each.name for each in demands if not each.only_limits)
        name = next((name for name in wanted if name not in chosen), None)
        if name is None:
            yield from self._finish(chosen, trail)
            return
        for offer in self._companions(name, chosen, demands, trail):
            own = self._stack_demands(offer, chosen.get(TORCH))
            clash = next(
                (d for d in own if d.name in chosen and not chosen[d.name].meets(d.need)), None
            )
            if clash is None:
                yield from self._extend({**chosen, name: offer}, demands + own, trail)
            else:
                trail.findings.append(Finding(Code.CONFLICT, Verdict.FAILS, name, str(clash)))

    def _companions(
        self, name: str, chosen: Mapping[str, Offer], demands: list[Demand], trail: Rejections
    ) -> Iterator[Offer]:
        """The offers that work beside torch: the installed, then the least degraded and newest."""
        torch = {TORCH: chosen[TORCH]} if TORCH in chosen else {}
        own = [demand for demand in demands if demand.name == name]
        later: list[tuple[int, Offer]] = []
        waived = Code.ABI_MISMATCH in self.session.request.allow
        host = self._facts.known(torch[TORCH]) if torch and not waived else None
        seen = False
        for offer in self._in_order(name, own, torch.get(TORCH)):
            seen = True
            if offer.from_source and not self.tolerance.source:
                self.session.skipped_source = True
                continue
            if host and not trail.wanted and is_for_another_torch(self._facts.known(offer), host):
                continue
            findings = self._judge({**torch, name: offer}, about=name)
            if blocking := self._blocking({**torch, name: offer}, findings):
                trail.findings += blocking
                continue
            cost = self._cost({**torch, name: offer}, findings) + 100 * offer.from_source
            if cost and not (offer.installed and not self._offers.upgrades(name)):
                later.append((cost, offer))
            else:
                yield offer
        if not seen:
            trail.unmet.append([*own, *self.session.rules.limits(name)])
        yield from (offer for _, offer in sorted(later, key=lambda pair: pair[0]))

    def _in_order(self, name: str, demands: list[Demand], torch: Offer | None) -> Iterator[Offer]:
        """Within a release: torch's own CUDA first, then the user's index, then the newest."""
        channel = self._facts.known(torch).channel if torch else None

        def is_at_hand(offer: Offer) -> bool:
            stand_in = self.session.stand_in
            if torch and offer.build and stand_in and stand_in.one_channel:
                return offer.build.channel in ("", channel)
            return True

        kept = self._offers.kept(name, demands)
        if kept is not None and not self._offers.upgrades(name):
            yield from filter(is_at_hand, [kept])
            kept = None
        variant = torch and self._facts.known(torch).contents.variant

        def preference(offer: Offer) -> tuple[object, ...]:
            contents = self._facts.known(offer).contents
            unread = not (contents.variant or self._facts.is_settled(offer))
            same = unread or contents.variant == variant
            own_index = offer.link is None or offer.link.channel is None
            own_index = offer.build.channel == channel if offer.build else own_index
            return (not offer.from_source, same, own_index, same or contents.cuda or (0, 0))

        if torch is not None and torch.version.is_devrelease and traits(name).role == "extension":
            demands = [*demands, Demand.any_of(name, ">=0.dev0")]  # a nightly's are nightlies
        offers: Sequence[Offer] = [*filter(is_at_hand, self.session.stack_offers(name, demands))]
        offers = _shortlist(offers, torch, self._facts)
        if kept is not None:
            offers = sorted([kept, *offers], key=lambda each: each.release, reverse=True)
        for _, group in groupby(offers, key=lambda each: each.release):
            yield from sorted(group, key=preference, reverse=True)

    def _finish(self, chosen: Mapping[str, Offer], trail: Rejections) -> Iterator[StackSet]:
        findings = self._judge(chosen, partial=False)
        if blocking := self._blocking(chosen, findings):
            trail.findings += blocking
            return
        members = [offer for offer in chosen.values() if offer.name != TORCH or self.has_torch]
        yield StackSet(
            tuple(members),
            self._extras,
            frozenset((wheel.name, wheel.version) for wheel in self.outside),
            tuple(self.build(offer, chosen.get(TORCH)) for offer in members),
            tuple(each for each in findings if not self._is_open(chosen, each)),
            frozenset(name for each in findings for name in self._sought(chosen, each)),
        )

    def build(self, offer: Offer, torch: Offer | None) -> Build:
        build = self._facts.known(offer)
        if not offer.from_source:
            return build
        host = self._facts.known(torch) if torch is not None and torch != offer else None
        return planned_build(build, host, self.session.fleet.targets)

    def _stack_demands(self, offer: Offer, torch: Offer | None) -> list[Demand]:
        extras = frozenset(extra for name, extra in self._extras if name == offer.name)
        demands = self.session.dependencies(self.build(offer, torch), extras) if self._deps else []
        # The judge weighs a companion's pin on torch, since real symbols may overrule it.
        demands = [each for each in demands if traits(each.name).in_stack and each.name != TORCH]
        demands = self.session.with_home(demands, offer)
        if self.session.stand_in is not None:  # the matrix lacks some of the tritons
            return [e for e in demands if not follows_torch(e.name) or self._has_offers(e)]
        if self._facts.is_settled(offer):
            return demands
        # Declared requirements are a guess, which must not rule a wheel out unread.
        return list(filter(self._has_offers, demands))

    def _has_offers(self, demand: Demand) -> bool:
        demands = [demand] if self.session.stand_in else [demand, *self.demands_on(demand.name)]
        return bool(self.session.stack_offers(demand.name, demands))

    def _judge(
        self, chosen: Mapping[str, Offer], *, partial: bool = True, about: str = ""
    ) -> list[Finding]:
        torch = chosen.get(TORCH)
        builds = {name: self.build(offer, torch) for name, offer in chosen.items()}
        outside = self.outside if not partial or len(chosen) <= 1 else ()
        if torch is not None and any(map(needs_cxx_exports, [*builds.values(), *outside])):
            builds[TORCH] = self._facts.with_symbols(torch)
        judge = self._judge_part if partial else self._judge_whole
        findings = judge([*builds.values(), *outside], about)
        # What NVIDIA's wheels can mend is left until the rest is chosen; see ``remedies``.
        findings = [each for each in findings if not each.add]
        if not self._deps:
            findings = [each for each in findings if not each.code.concerns(Topic.ABSENT)]
        if (
            torch is not None
            and torch.installed is not None
            and (not self.has_torch or self.protects(torch))
        ):
            # It stays whatever is said of it, and the plan will say it.
            return [each for each in findings if each.package != TORCH]
        return findings

    def _sought(self, chosen: Mapping[str, Offer], finding: Finding) -> frozenset[str]:
        """The symbols whose look-up in torch's wheel would settle an ``unknown-abi``."""
        torch = chosen.get(TORCH)
        if finding.code is not Code.UNKNOWN_ABI or not (finding.verdict and torch):
            return frozenset()
        builds = chain(map(self._facts.known, chosen.values()), self.outside)
        symbols = next((cxx_imports(e) for e in builds if e.name == finding.package), frozenset())
        return symbols if self._facts.can_look_up(torch, symbols) else frozenset()

    def _is_open(self, chosen: Mapping[str, Offer], finding: Finding) -> bool:
        """Whether a reading that has not been made may yet remove the finding."""
        if self._sought(chosen, finding):
            return True
        torch = chosen.get(TORCH)
        if torch and not (
            self._facts.is_settled(torch) or self._facts.known(torch).contents.variant
        ):
            wheel = next((each for each in self.outside if each.name == finding.package), None)
            if wheel and self._adapts(wheel):
                return True
        guessed = finding.code in (Code.UNKNOWN_BUILD, Code.MISSING_SYMBOLS)
        if finding.verdict is not Verdict.UNKNOWN and not guessed:
            return False
        # What a source holds once it is compiled depends on torch.
        compiled = any(each.from_source for each in chosen.values() if each.name == finding.package)
        alone = finding.code is Code.UNKNOWN_BUILD and not compiled
        names = {finding.package} if alone else {finding.package, TORCH}
        concerned = (offer for name, offer in chosen.items() if name in names)
        return not all(map(self._facts.is_settled, concerned))

    def _cost(self, chosen: Mapping[str, Offer], findings: Iterable[Finding]) -> int:
        return sum(int(each.verdict) for each in findings if not self._is_open(chosen, each))

    def _blocking(self, chosen: Mapping[str, Offer], findings: Iterable[Finding]) -> list[Finding]:
        blocking = []
        for finding in findings:
            if self._is_open(chosen, finding):
                continue
            # Where a wheel cannot be judged, the plan is unknown. An older one would hide that.
            member = traits(finding.package or "").in_stack or not finding.code.concerns(
                Topic.UNSEEN
            )
            # No reading could settle it, and the set would be years old: a refusal says more.
            unfit = finding.verdict is Verdict.UNKNOWN and finding.code is Code.PTX_TOO_OLD
            rejects = self.session.request.rejects
            if finding.verdict is Verdict.FAILS or unfit or (rejects and rejects(finding)):
                blocking.append(finding)
            elif finding.verdict is Verdict.UNKNOWN and member and not self.tolerance.unknown:
                self.session.skipped_unknown = True
                blocking.append(finding)
        return blocking


def _lacks_code(findings: Iterable[Finding]) -> bool:
    """Whether a build fails on the GPU or the driver, whatever is installed beside it."""
    faults = (each for each in findings if each.verdict is Verdict.FAILS)
    return any(each.code.concerns(Topic.GPU_CODE) and not each.add for each in faults)


def _usual_compiler(torch: Build) -> str | None:
    """A guess for an unread AMD or Intel build, which PyPI's triton must not rule out."""
    backend = torch.contents.backend
    names = (name for name, each in known_packages().items() if each.backend == backend)
    return next(names, None) if backend in ("rocm", "xpu") else None


def _as_compiler(demand: Demand, compiler: str | None) -> Demand:
    """All tritons install into one folder, so a set holds only the one that torch brings."""
    if compiler is None or demand.name == compiler or traits(demand.name).role != "compiler":
        return demand
    return replace(demand, need=Need(compiler))


def _shortlist(offers: Sequence[Offer], torch: Offer | None, facts: BuildFacts) -> Sequence[Offer]:
    """The offers worth judging, of a project with a wheel for each torch and an sdist."""
    if not offers or not traits(offers[0].name).from_source:
        return offers
    # An earlier major is another interface: flash-attn 1 runs on a T4, but nobody means it.
    offers = [each for each in offers if each.version.major == offers[0].version.major]
    if torch is None:
        return offers
    series = facts.known(torch).series
    named = [each for each in offers if facts.known(each).contents.built_for in ("", series)]
    return named or offers
