"""The files and installed distributions that could meet some demands, by pip's rules."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import chain

from packaging.version import Version

from gpupip.compat_matrix.packages import TORCH, is_channel_only, is_runtime, traits
from gpupip.compat_matrix.target import Target
from gpupip.environment.distributions import Distribution
from gpupip.errors import UnreachableError
from gpupip.index_scrapers.catalog import Catalog
from gpupip.index_scrapers.file_filter import FileFilter, python_tags
from gpupip.index_scrapers.links import Link
from gpupip.index_scrapers.listing import Listing
from gpupip.index_scrapers.project_files import Offer
from gpupip.requirement import Need, parse_version
from gpupip.resolver.demands import Demand, RequestRules
from gpupip.resolver.direct import DirectNeeds
from gpupip.resolver.request import Request


def is_pin(need: Need) -> bool:
    """Whether it allows one version only."""
    return any(
        each.operator in ("==", "===") and "*" not in each.version for each in need.specifier
    )


def named_version(needs: Sequence[Need]) -> Version | None:
    """The highest release that *needs* mention."""
    texts = (each.version for need in needs for each in need.specifier)
    versions = (parse_version(text.removesuffix(".*").partition("+")[0]) for text in texts)
    links = filter(None, (Link.from_url(need.url) for need in needs if need.url))
    named = (parse_version(link.parts.version.public) for link in links)
    return max(filter(None, (*versions, *named)), default=None)


def _is_own_build(link: Link) -> bool:
    """Whether a file of a channel was built for it, and is no copy of an ordinary package."""
    compiled = link.channel and link.parts.platform != "any"
    return bool(link.parts.version.local or compiled) or is_channel_only(link.parts.name)


@dataclass(frozen=True)
class StandIn:
    """Takes the place of the indexes and of the environment, as for a dependency file."""

    offers: Callable[[str, Sequence[Need]], Sequence[Offer]]
    """A project's. One that has none cannot be looked up, so requirements on it are left out."""
    present: Mapping[str, Offer] = field(default_factory=dict)
    """What stays if it works."""
    one_channel: bool = False
    """A set may use no other channel of the PyTorch index than that of its torch."""


def _series(version: Version) -> int:
    """Counts minor releases; for a project that counts its releases as 0.0.35, those."""
    major, minor, patch = (*version.release, 0, 0)[:3]
    return 10_000 * major + 100 * minor + (0 if major or minor else patch)


class Offers:
    """Finds the offers that meet the demands on a project, under one request's options."""

    def __init__(
        self,
        request: Request,
        targets: Sequence[Target],
        catalog: Catalog,
        installed: Mapping[str, Distribution],
        rules: RequestRules,
        direct: DirectNeeds,
        stand_in: StandIn | None = None,
    ) -> None:
        self._stand_in = stand_in
        self._request, self._catalog, self._rules = request, catalog, rules
        self._installed, self._direct = installed, direct
        self._named = {demand.name for demand in map(rules.adapt, direct.user_demands(request))}
        self.filter = FileFilter(
            FileFilter.of(*targets).tags,
            None if request.ignore_requires_python else targets[0].python,
            request.only_binary,
            request.no_binary,
            request.uploaded_prior_to,
        )
        self._nvidia = any(gpu.capability for target in targets for gpu in target.gpus)
        self._pythons = python_tags(tuple(self.filter.tags))

    def is_named(self, name: str) -> bool:
        return name in self._named

    def upgrades(self, name: str) -> bool:
        request = self._request
        asked = request.upgrade and (request.eager or name in self._named)
        return asked or name in request.on_trial

    def python_allows(self, requires_python: str) -> bool:
        return self.filter.allows_python(requires_python)

    def kept(self, name: str, demands: Sequence[Demand]) -> Offer | None:
        """What is installed, if it meets the demands."""
        distribution = self._installed.get(name)
        offer = Offer(name, distribution.version, installed=distribution) if distribution else None
        offer = self._stand_in.present.get(name) if self._stand_in else offer
        if offer is None or self._request.force_reinstall:
            return None
        needs = [demand.need for demand in (*demands, *self._rules.limits(name))]
        return offer if all(map(offer.meets, needs)) else None

    def can_look_up(self, demand: Demand) -> bool:
        stand_in, name = self._stand_in, demand.name
        if stand_in is None or traits(name).in_stack or name in stand_in.present:
            return True
        return any(each.meets(demand.need) for each in stand_in.offers(name, [demand.need]))

    def listing(self, name: str, demands: Sequence[Demand] = ()) -> Listing:
        """The project's files on the indexes that may supply it for these demands."""
        for demand in demands:
            if demand.home_only and (own := self._catalog.finder.home_listing(name, demand.home)):
                return own
        everything = (*demands, *self._rules.limits(name))
        nightly = any(
            ".dev" in each.version and (demand.by is None or is_pin(demand.need))
            for demand in everything
            for each in demand.need.specifier
            if each.operator not in ("<", "!=")
        )
        return self._catalog.finder.listing(name, nightly=nightly)

    def available(self, name: str, demands: Sequence[Demand]) -> Iterator[Offer]:
        """What can be fetched, newest first, with an offer for each source of a release."""
        demands = [*demands, *self._rules.limits(name)]
        needs = [demand.need for demand in demands]
        if self._stand_in is not None:
            known = (e for e in self._stand_in.offers(name, needs) if all(map(e.meets, needs)))
            newest_first = sorted(known, key=lambda each: each.release, reverse=True)
            yield from self._preferred_first(name, newest_first)
            return
        if direct := sorted(
            (need for need in needs if need.url), key=lambda need: not need.editable
        ):
            offer = self._direct_offer(direct[0])
            if offer is not None and all(map(offer.meets, needs)):
                yield offer
            return
        listing = self.listing(name, demands)
        for source in self._by_source(listing, demands):
            if first := next(source, None):
                break
        if first is None and name in self._catalog.finder.unlisted and not traits(name).in_stack:
            raise UnreachableError(f"{name} is not in the cache, and --offline forbids the network")
        offers: Iterable[Offer] = chain([first] if first else [], source)
        # Such a project's sdist gives the CPU build, and its publisher's wheels may lag behind.
        wheels_first = self._request.prefer_binary or (self._nvidia and traits(name).wheels_cudas)
        if wheels_first:
            offers = sorted(offers, key=lambda each: each.from_source)
        yield from self._preferred_first(name, offers)

    def _preferred_first(self, name: str, offers: Iterable[Offer]) -> Iterable[Offer]:
        """Then the nearest series, each with its last release first.

        Of another project than torch, those that need no reading and the later ones come first.
        """
        wishes = [each for each in self._request.preferences if each.name == name]
        origin = named_version(wishes[:1])
        if origin is None:
            return offers

        def distance(offer: Offer) -> tuple[object, ...]:
            unmet = sum(not need.allows(offer.version) for need in wishes)
            steps = _series(offer.version) - _series(origin)
            if name == TORCH:
                return unmet, offer.release != origin, abs(steps), steps < 0
            unread = not self._catalog.matrix.readings(name, offer.release)
            return unmet, offer.release != origin, unread, steps < 0, abs(steps)

        return sorted(offers, key=distance)

    def _by_source(self, listing: Listing, demands: Sequence[Demand]) -> Iterator[Iterator[Offer]]:
        """Groups of offers, of which the first that is not empty supplies the project."""
        name, finder = listing.name, self._catalog.finder
        if finder.only_channel is not None and not traits(name).torch_index:
            # pip would see that channel alone. Its copies of ordinary packages are often stale.
            yield (
                offer
                for offer in self._listed(listing, demands)
                if offer.link and finder.precedence(offer.link) == 0 and _is_own_build(offer.link)
            )
        yield self._listed(listing, demands)
        if is_runtime(name) or traits(name).role == "compiler" or not listing.versions:
            for home in dict.fromkeys(each.home for each in demands if each.home):
                if own := finder.home_listing(name, home):
                    yield self._listed(own, demands)

    def is_from_home(self, offer: Offer, demand: Demand) -> bool:
        """Whether the offer comes from where a demand for a build's own runtime allows."""
        if not demand.home_only or offer.link is None or offer.direct is not None:
            return True
        return offer.link in self.listing(offer.name, [demand]).files(offer.version)

    def _direct_offer(self, need: Need) -> Offer | None:
        link = Link.from_url(need.url or "")
        if link is not None and link.is_wheel:
            if self.filter.rank(link) is None or link.parts.name != need.name:
                return None
            return Offer(need.name, link.parts.version, link, need)
        return Offer(need.name, self._direct.build(need).version, link, need)

    def _listed(self, listing: Listing, demands: Sequence[Demand]) -> Iterator[Offer]:
        needs = [demand.need for demand in demands if demand.need.specifier]
        stack = traits(listing.name).in_stack
        # A package's "torch>=2.0.0a0" is meant to tolerate a pre-release, not to ask for one.
        stated = self._request.allows_prereleases(listing.name)
        pre = stated or any(
            demand.need.specifier.prereleases for demand in demands if not (stack and demand.by)
        )
        pinned = any(map(is_pin, needs))
        # Failing all else: pre-releases (PEP 440), then yanked files that a pin names (PEP 592).
        for prereleases, yanked in dict.fromkeys([(pre, False), (True, False), (True, pinned)]):
            found = False
            for version in listing.versions:
                if ((prereleases and stated is not False) or not version.is_prerelease) and all(
                    n.allows(version) for n in needs
                ):
                    links = self.usable_files(listing, version, yanked=yanked)
                    found = found or bool(links)
                    for link in links:
                        yield Offer(listing.name, version, link)
            if found:
                return

    def usable_files(self, listing: Listing, version: Version, *, yanked: bool) -> list[Link]:
        """The best file of that version from each source, the best first."""
        name, own, allowed = listing.name, traits(listing.name), self.filter
        compiled = own.role == "extension" and (own.from_source or not allowed.allows_wheels(name))
        # Compiling vllm takes torch, nvcc and hours, so its sdist is for those who ask for it.
        wheels_only = own.in_stack or (
            self._nvidia
            and allowed.allows_wheels(name)
            and any(each.contents.kernels for each in self._catalog.matrix.readings(name))
        )
        hashes = frozenset() if name in self._rules.overrides else self._rules.hashes(name)
        best: dict[tuple[str, str | None], tuple[tuple[object, ...], Link]] = {}
        for link in listing.files(version, self._pythons):
            rank = allowed.rank(link)
            if rank is None or not allowed.admits(link, yanked=yanked, hashes=hashes):
                continue
            if wheels_only and not (link.is_wheel or compiled):
                continue
            if own.wheels_cudas and not self._nvidia and self._catalog.finder.is_publishers(link):
                continue
            key, source = (-rank, link.parts.build_tag), (link.page, link.channel)
            if source not in best or key > best[source][0]:
                best[source] = (key, link)
        ranked = list(best.values())
        if not traits(name).in_stack:
            ranked.sort(key=lambda pair: pair[0], reverse=True)
            distinct = {link.sha256 or link.url: (key, link) for key, link in reversed(ranked)}
            ranked = [pair for pair in ranked if pair in distinct.values()]
        return [link for _, link in ranked]

    def ordered(self, name: str, demands: Sequence[Demand]) -> Iterator[Offer]:
        """As in pip, what is installed comes first, or in its version's place when upgrading."""
        kept = self.kept(name, demands)
        if kept is not None and not self.upgrades(name):
            yield kept
            kept = None
        for offer in self.available(name, demands):
            if kept is not None and kept.version >= offer.version:
                yield kept
                kept = None
            yield offer
        if kept:
            yield kept
