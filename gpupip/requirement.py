"""One requirement as a user or a package states it, with where it was stated."""

from __future__ import annotations

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property, lru_cache

from packaging.markers import Marker
from packaging.requirements import InvalidRequirement, Requirement
from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name
from packaging.version import Version

MOST_TYPED = 30
"""A longer list of requirements is a freeze, whose lines nobody chose one by one."""


@dataclass(frozen=True)
class Location:
    """A file, and the line in it where that is known."""

    path: str
    line: int | None = None

    def __str__(self) -> str:
        return f"{self.path}:{self.line}" if self.line else self.path


@dataclass(frozen=True)
class Need:
    """A requirement. Unlike PEP 508's it may be a bare path or URL, editable, or carry hashes."""

    name: str
    """The normalised project name; empty for a path or URL whose name only a build reveals."""
    specifier: SpecifierSet = field(default_factory=SpecifierSet)
    extras: frozenset[str] = frozenset()
    marker: Marker | None = None
    url: str | None = None
    """A wheel, archive, folder (as an absolute ``file:`` URL) or VCS URL."""
    editable: bool = False
    hashes: frozenset[str] = frozenset()
    """Allowed digests as ``algorithm:hex``."""
    locked: bool = False
    """A lock lists it, so as a folder or a checkout it needs no hash."""
    options: tuple[str, ...] = ()
    """pip's per-requirement options, such as ``--config-settings=KEY=VALUE``."""
    location: Location | None = None
    """None for the command line and for a package's metadata."""

    def applies(self, markers: Mapping[str, str], extras: frozenset[str] = frozenset()) -> bool:
        """Whether the marker holds, for a package installed with *extras*."""
        marker = self.marker
        try:
            return marker is None or any(
                marker.evaluate({**markers, "extra": extra}) for extra in extras | {""}
            )
        except (ValueError, KeyError):  # such as a kernel release that is not a version
            return False

    def allows(self, version: Version) -> bool:
        # resolvelib asks this of every requirement in every round. The text tells 2.1 from 2.1.0.
        key = str(version)
        answer = self._answers.get(key)
        if answer is None:
            answer = self._answers[key] = self.specifier.contains(version, prereleases=True)
        return answer

    @cached_property
    def _answers(self) -> dict[str, bool]:
        return {}

    def __str__(self) -> str:
        extras = f"[{','.join(sorted(self.extras))}]" if self.extras else ""
        if self.url is None:
            return f"{self.name}{extras}{self.specifier}"
        return f"{self.name}{extras} @ {self.url}" if self.name else f"{self.url}{extras}"


@lru_cache(maxsize=8192)
def parse_pep508(text: str) -> Need:
    """Parse a line of package metadata. Raises ``packaging.requirements.InvalidRequirement``."""
    parsed = Requirement(text)
    return Need(
        name=canonicalize_name(parsed.name),
        specifier=parsed.specifier,
        extras=frozenset(canonicalize_name(extra) for extra in parsed.extras),
        marker=parsed.marker,
        url=parsed.url,
    )


@lru_cache(maxsize=8192)
def parse_metadata_line(text: str) -> Need | None:
    """Like ``parse_pep508``, but mends what old packages wrote (``>=1.9.*``); None past mending."""
    for line in (text, re.sub(r"([<>]=?|~=)(\s*[\d.]*\d)(?:\.\*|\+[\w.]+)", r"\1\2", text)):
        try:
            return parse_pep508(line)
        except InvalidRequirement:
            continue
    return None


@lru_cache(maxsize=16384)
def parse_version(text: str) -> Version | None:
    try:
        return Version(text)
    except ValueError:  # also a number with more digits than Python converts
        return None


def line_name(line: str) -> str:
    """The project that a requirement names, for sifting thousands without the parser."""
    return canonicalize_name(re.split(r"[^\w.-]", line.strip(), maxsplit=1)[0])
