"""How pip or uv is to be called, and the interface that the two share."""

from __future__ import annotations

import os
import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple
from urllib.parse import quote

from packaging.utils import canonicalize_name

from gpupip.environment.destination import Destination
from gpupip.errors import UsageError
from gpupip.index_scrapers.settings import IndexSettings, default_index_url
from gpupip.index_scrapers.torch_index import TorchIndex
from gpupip.requirement import Need
from gpupip.resolver.request import Request

if TYPE_CHECKING:
    from gpupip.installer.staging import Staged
    from gpupip.process import ProcessOutput

_ABOUT_LEFTOVERS = ("Ignoring invalid distribution", "Ignoring dangling temporary directory")


class NeedsTorchError(UsageError):
    """A build backend states no metadata without torch, which the user has not agreed to fetch."""


@dataclass(frozen=True)
class Toolchain:
    """``Toolchain(Destination(interpreter))`` does what a bare ``pip install`` would."""

    destination: Destination
    installer: str | None = None
    """``pip`` or ``uv``; None to choose."""
    build_options: tuple[str, ...] = ()
    """pip's options for building from source, one word each."""
    place_options: tuple[str, ...] = ()
    """pip's options for writing into the destination, one word each."""
    request: Request = field(default_factory=lambda: Request(()))
    """What was asked for, with the hashes and build settings of single projects."""
    warn: Callable[[str], None] = field(default=lambda message: None, compare=False)

    @property
    def isolated_builds(self) -> bool:
        return "--no-build-isolation" not in self.build_options

    @property
    def verbose(self) -> bool:
        return "--verbose" in self.place_options

    @property
    def consent(self) -> list[str]:
        """The option that allows changing a Python which the system manages, if it was given."""
        return [each for each in self.place_options if each == "--break-system-packages"]

    def options_of(self, name: str) -> tuple[str, ...]:
        return next((need.options for need in self.request.needs if need.name == name), ())

    def check(self) -> None:
        """Raise now what pip would raise only after the downloads."""
        self.destination.check(break_system_packages=bool(self.consent))


class BuildRules(NamedTuple):
    """What one call may put into its isolated build environments."""

    constraints: tuple[str, ...] = ()
    find_links: tuple[str, ...] = ()
    fresh: bool = False
    """Neither reuse nor keep a built wheel, which would be tied to one torch."""


class SourceDescription(NamedTuple):
    """The metadata of a package that has no wheel."""

    name: str
    version: str
    requires: tuple[str, ...]
    requires_python: str


class Tool(ABC):
    """Every call sees only the settings that gpupip gives it, never the user's configuration:
    a configured constraint, find-links or require-hashes would change what is installed.
    """

    name: str
    warning_label: str

    def __init__(self, toolchain: Toolchain, settings: IndexSettings, scratch: Path) -> None:
        self.toolchain, self.settings, self.scratch = toolchain, settings, scratch

    @abstractmethod
    def place(
        self, wheels: Sequence[Staged], into: Destination, more: Sequence[str]
    ) -> ProcessOutput:
        """Install exactly these wheels. *more* is pip's options for a foreign target."""

    @abstractmethod
    def install_sources(
        self, needs: Sequence[Need], into: Destination, rules: BuildRules
    ) -> ProcessOutput:
        """Build folders, checkouts and archives, and install them if all were built."""

    @abstractmethod
    def uninstall(self, names: Sequence[str]) -> None:
        """Remove these packages, without asking."""

    @abstractmethod
    def build_wheel(self, need: Need, folder: Path, rules: BuildRules) -> None:
        """Build the sdist that *need* names by a ``file:`` URL into *folder*."""

    @abstractmethod
    def describe(self, need: Need, rules: BuildRules) -> SourceDescription:
        """Have the project's build backend state its metadata."""

    def warnings(self, output: ProcessOutput) -> list[str]:
        """Except those about what a stopped pip left behind, which gpupip clears away."""
        lines = (line.strip().partition(": ") for line in dict.fromkeys(output.err.splitlines()))
        said = (message for label, _, message in lines if label == self.warning_label)
        return [each for each in said if not each.startswith(_ABOUT_LEFTOVERS)]

    def new_path(self, suffix: str = "") -> Path:
        return self.scratch / f"{os.urandom(4).hex()}{suffix}"

    def write_lines(self, lines: Iterable[str]) -> Path:
        """A requirements file. Nothing in one can be taken for an argument, or be too long."""
        path = self.new_path(".txt")
        path.write_text("".join(f"{line}\n" for line in lines), "utf-8")
        return path

    def build_indexes(self) -> list[str]:
        """The indexes for build requirements. The PyTorch index would shadow ordinary ones."""
        settings, torch_index = self.settings, TorchIndex(self.settings.torch_index_url)
        firsts = [settings.index_url, settings.fallback_index_url, default_index_url()]
        if settings.index_url is None:
            firsts = firsts[2:]
        first = next(url for url in firsts if url and torch_index.channel(url) is None)
        extras = [url for url in settings.extra_index_urls if torch_index.channel(url) is None]
        return [] if settings.no_index else [first, *extras]

    def build_links(self, rules: BuildRules) -> list[str]:
        """URLs only, since the variables that carry them are split at spaces."""
        torch_index = TorchIndex(self.settings.torch_index_url)
        links = (*rules.find_links, *self.settings.find_links)
        urls = (each if "://" in each else Path(each).absolute().as_uri() for each in links)
        reachable = filter(None, map(torch_index.relocate, urls))
        return [url for url in reachable if not self.settings.offline or url.startswith("file:")]


def requirement_line(need: Need) -> str:
    """A source or a pin as a line of a requirements file, without its extras and its options."""
    if need.url is None:
        return f"{canonicalize_name(need.name, validate=True)}{need.specifier}"
    if not re.match(r"[a-z][a-z0-9+.-]*:", str(need.url), re.IGNORECASE):
        raise UsageError(f"{need.name} is required from {need.url!r}, which is not a URL")
    # Nothing in a URL may start a comment, an option, a variable or a new line there.
    url = quote(str(need.url), safe="%/:=&?~#+!,@*()[]")
    # pip 23.2 takes "name @ URL" neither for an editable nor for git+file:///.
    if need.editable or "+file:" in url:
        named = need.name and not url.startswith("file:") and "egg=" not in url
        egg = f"{'&' if '#' in url else '#'}egg={need.name}" if named else ""
        return f"-e {url}{egg}" if need.editable else url + egg
    line = f"{need.name} @ {url}" if need.name else url
    return line + "".join(f" --hash={digest}" for digest in sorted(need.hashes))
