"""pip's rules for which of a project's files may be installed at all."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from dataclasses import dataclass
from functools import cache

from packaging.specifiers import InvalidSpecifier, SpecifierSet

from gpupip import log
from gpupip.compat_matrix.target import Target
from gpupip.index_scrapers.links import Link

_SDIST_RANK = 1 << 20


@cache
def _python_allowed(requires_python: str, python: tuple[int, ...]) -> bool:
    # "3.11" stands for any 3.11, which meets ">=3.11.1".
    version = ".".join(map(str, (*python, 99)[:3]))
    try:
        return SpecifierSet(requires_python).contains(version, prereleases=True)
    except InvalidSpecifier:
        return True  # as in pip


@cache
def python_tags(tags: tuple[str, ...]) -> frozenset[str]:
    """Wheel tags without their platform, as ``cp311-abi3``."""
    return frozenset(tag.rpartition("-")[0] for tag in tags)


def _log_skipped(link: Link, reason: str) -> None:
    log.repeated(link.parts.name, "skipped %s: %s", link.filename, reason, kind=reason, shown=1)


@dataclass(frozen=True)
class FileFilter:
    """Admits files by their tags, Python, format, yank, hash and date, for every command."""

    tags: Mapping[str, int]
    """Each supported tag with its rank."""
    python: tuple[int, ...] | None
    """None to ignore Requires-Python."""
    only_binary: frozenset[str] = frozenset()
    no_binary: frozenset[str] = frozenset()
    """Names, or ``:all:``. A name in either set outranks ``:all:`` in the other."""
    uploaded_prior_to: str = ""
    """An ISO 8601 time in UTC."""

    @classmethod
    def of(cls, first: Target, *others: Target) -> FileFilter:
        """For the files that install on all of these targets."""
        tags = first.tags
        for other in others:
            tags = {tag: rank for tag, rank in tags.items() if tag in other.tags}
        return cls(tags, first.python)

    def allows_python(self, requires_python: str) -> bool:
        return not (self.python and requires_python) or _python_allowed(
            requires_python, self.python
        )

    def allows_wheels(self, name: str) -> bool:
        return name in self.only_binary or not {name, ":all:"} & self.no_binary

    def allows_sdists(self, name: str) -> bool:
        return name in self.no_binary or not {name, ":all:"} & self.only_binary

    def rank(self, link: Link) -> int | None:
        """Lower for a file that an installer prefers; None for another platform's or Python's."""
        rank = link.parts.rank(self.tags) if link.is_wheel else _SDIST_RANK
        if rank is None:
            message = "skipped %s: its tags are for another platform or Python"
            log.repeated(link.parts.name, message, link.filename, shown=0)
        elif not self.allows_python(link.requires_python):
            _log_skipped(link, f"it requires Python {link.requires_python}")
            return None
        return rank

    def admits(self, link: Link, *, yanked: bool, hashes: Collection[str] = ()) -> bool:
        """Whether the options leave a file in. *yanked* lets a yanked one in, as a pin does."""
        allows_format = self.allows_wheels if link.is_wheel else self.allows_sdists
        # An index states only a file's sha256, so a hash of another kind rules nothing out.
        checkable = link.sha256 and hashes and all(each.startswith("sha256:") for each in hashes)
        if not allows_format(link.parts.name):
            reason = f"{'--no-binary' if link.is_wheel else '--only-binary'} rules it out"
        elif link.parts.label:
            reason = "it is a wheel variant, which pip does not install"
        elif link.yanked is not None and not yanked:
            reason = "it is yanked"
        elif checkable and f"sha256:{link.sha256}" not in hashes:
            reason = "it has none of the required hashes"
        elif self.uploaded_prior_to and link.uploaded[:19] >= self.uploaded_prior_to[:19]:
            reason = "--uploaded-prior-to rules it out"
        else:
            return True
        _log_skipped(link, reason)
        return False
