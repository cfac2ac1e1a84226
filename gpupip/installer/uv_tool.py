"""uv, as a subprocess, with pip's options translated."""

from __future__ import annotations

import json
import os
import re
import shutil
from collections import Counter
from collections.abc import Iterable, Sequence
from pathlib import Path

from gpupip.environment.destination import Destination
from gpupip.environment.distributions import iter_distributions
from gpupip.environment.records import size_of
from gpupip.errors import GpupipError, UsageError
from gpupip.files import nearest_existing
from gpupip.index_scrapers.links import Link
from gpupip.index_scrapers.settings import IndexSettings
from gpupip.installer.staging import Staged
from gpupip.installer.toolchain import BuildRules, SourceDescription, Tool, requirement_line
from gpupip.machine.interpreter import Interpreter
from gpupip.process import ProcessOutput, ToolError, run
from gpupip.requirement import Need
from gpupip.urls import local_path

# uv's variables that say how to work, rather than what to install.
_KEPT = re.compile(
    r"UV_(?:LINK_MODE|COMPILE_BYTECODE.*|CACHE_DIR|NO_CACHE|SYSTEM_CERTS|NATIVE_TLS|HTTP_.*"
    r"|CONCURRENT_.*|BREAK_SYSTEM_PACKAGES|LOCK_TIMEOUT|GIT_LFS)"
)
_SPELLINGS = {
    "--compile": "--compile-bytecode",
    "--no-compile": "--no-compile-bytecode",
    "--break-system-packages": "--break-system-packages",
    "--no-build-isolation": "--no-build-isolation",
    "--build-constraint": "--build-constraints",
    "--config-settings": "--config-setting",
    "--uploaded-prior-to": "--exclude-newer",
    "--no-cache-dir": "--no-cache",
}
UNPACKED = ".gpupip-uv"


def find_uv(interpreter: Interpreter) -> str | None:
    """The uv that started gpupip, the one on PATH, or the environment's."""
    import sysconfig

    folders = (str(interpreter.scheme["scripts"]), sysconfig.get_path("scripts"))
    found = (
        shutil.which(os.environ.get("UV") or "uv"),
        *(shutil.which("uv", path=each) for each in folders),
    )
    return next(filter(None, found), None)


def translate(options: Iterable[str]) -> list[str]:
    """pip's options in uv's spelling. Those that uv has no use for are left out."""
    parts = (option.partition("=") for option in dict.fromkeys(options))
    return [
        _SPELLINGS[name] + equals + value for name, equals, value in parts if name in _SPELLINGS
    ]


def lock_text(links: Iterable[Link]) -> str:
    """A pylock.toml, which is the one way to name files to uv that has it read no metadata."""
    lines = ['lock-version = "1.0"', 'created-by = "gpupip"']
    for link in links:
        url, hashes = json.dumps(link.url), f'{{ sha256 = "{link.sha256}" }}'
        lines += [
            "[[packages]]",
            f'name = "{link.parts.name}"',
            f'version = "{link.parts.version}"',
            f'wheels = [{{ name = "{link.filename}", url = {url}, hashes = {hashes} }}]',
        ]
    return "\n".join(lines)


def network_settings(settings: IndexSettings) -> tuple[list[str], dict[str, str]]:
    """The options and the variables with which uv reaches hosts as gpupip does."""
    words = [f"--allow-insecure-host={host}" for host in settings.trusted_hosts]
    if settings.offline:
        words.append("--offline")
    variables = {
        "SSL_CERT_FILE": settings.cert,
        "SSL_CLIENT_CERT": settings.client_cert,
        **dict.fromkeys(("HTTP_PROXY", "HTTPS_PROXY"), settings.proxy),
        "NO_PROXY": "*" if settings.proxy == "" else None,
    }
    return words, {key: value for key, value in variables.items() if value}


def uv_command(
    interpreter: Interpreter, words: list[str], variables: dict[str, str]
) -> tuple[list[str], dict[str, str]]:
    """A command and its environment, in which uv sees none of the user's choice of packages."""
    command = [require_uv(interpreter), *words, "--no-config", f"--python={interpreter.executable}"]
    kept = {k: v for k, v in os.environ.items() if not k.startswith("UV_") or _KEPT.fullmatch(k)}
    return command, {**kept, **variables}


def _resized(wheels: Sequence[Staged], folder: Path) -> set[Path]:
    """The wheels of which an installed file has another size than it should."""
    owners = Counter(name for wheel in wheels for name in wheel.members)
    return {
        wheel.path
        for wheel in wheels
        if any(
            owners[name] == 1 and size_of(f"{folder}/{name}") != member.size
            for name, member in wheel.members.items()
        )
    }


class Uv(Tool):
    """Installs and builds with uv."""

    name = "uv"
    warning_label = "warning"

    def place(
        self, wheels: Sequence[Staged], into: Destination, more: Sequence[str]
    ) -> ProcessOutput:
        """uv unpacks a wheel into its cache, under the name of the folder that it came from, and
        links the files from there. A folder that never comes back would leave a copy for good.
        """
        fetched = [each for each in wheels if each.path.is_dir()]
        outputs = [self._place_fetched(fetched, into)] if fetched else []
        kept = [each for each in wheels if each.home and not each.change.reinstalls]
        if kept:
            outputs.append(self._place(kept, {each.home for each in kept if each.home}, into))
        # An edit to a linked file in any environment is an edit to uv's cache.
        edited = _resized(kept, into.folders[0])
        done = {each.path for each in (*fetched, *kept)} - edited
        if rest := [each for each in wheels if each.path not in done]:
            unpacked = nearest_existing(into.folders[0]) / UNPACKED
            try:
                outputs.append(
                    self._place(rest, [rest[0].path.parent], into, f"--cache-dir={unpacked}")
                )
            finally:
                shutil.rmtree(unpacked, ignore_errors=True)
        return ProcessOutput("".join(e.out for e in outputs), "".join(e.err for e in outputs))

    def _place_fetched(self, wheels: Sequence[Staged], into: Destination) -> ProcessOutput:
        """Link the wheels that uv has downloaded itself. Online, it would ask for each again."""
        lock = self.scratch / "pylock.toml"
        links = (each.change.wanted.link for each in wheels if each.change.wanted)
        lock.write_text(lock_text(links), "utf-8")
        words = [f"-r{lock}", "--preview-features=pylock"]
        try:
            return self._link([*words, "--offline"], into, {})
        except ToolError:  # its cache has been pruned
            options, variables = network_settings(self.settings)
            return self._link([*words, *options], into, variables)

    def _place(
        self, wheels: Sequence[Staged], folders: Iterable[Path], into: Destination, *more: str
    ) -> ProcessOutput:
        links = (f"--find-links={folder.as_uri()}" for folder in sorted(folders))
        listed = self.write_lines([*links, *(each.pin for each in wheels)])
        return self._link([f"-r{listed}", *more], into, {})

    def _link(self, more: list[str], into: Destination, variables: dict[str, str]) -> ProcessOutput:
        words = ["pip", "install", "--no-deps", "--no-index", "--reinstall", *into.words(), *more]
        # Symbolic links would dangle once the cache is gone, and mislead a library's $ORIGIN.
        if os.environ.get("UV_LINK_MODE") == "symlink":
            variables = {**variables, "UV_LINK_MODE": "hardlink"}
        return self._run(
            "uv pip install", words + translate(self.toolchain.place_options), variables
        )

    def install_sources(
        self, needs: Sequence[Need], into: Destination, rules: BuildRules
    ) -> ProcessOutput:
        words = [*into.words(), "--reinstall", *translate(self.toolchain.place_options)]
        return self._install("uv pip install", words, needs, rules)

    def uninstall(self, names: Sequence[str]) -> None:
        self._run("uv pip uninstall", ["pip", "uninstall", *self.toolchain.consent, *names], {})

    def build_wheel(self, need: Need, folder: Path, rules: BuildRules) -> None:
        words = ["build", "--wheel", f"--out-dir={folder}", str(local_path(str(need.url)))]
        self._build(f"building {need.name}", words, need, rules)

    def describe(self, need: Need, rules: BuildRules) -> SourceDescription:
        # uv has no way to stop at the metadata, but keeps the wheel for the install that follows.
        folder = self.new_path()
        self._install(f"reading the metadata of {need}", [f"--target={folder}"], [need], rules)
        built = next(iter_distributions([folder]), None)
        if built is None:
            raise GpupipError(f"building {need} made no package")
        python = built.metadata.get("requires-python", [""])[0]
        return SourceDescription(built.name, str(built.version), built.requires, python)

    def _install(
        self, what: str, words: list[str], needs: Sequence[Need], rules: BuildRules
    ) -> ProcessOutput:
        listed = self.write_lines(map(requirement_line, needs))
        words = ["pip", "install", "--no-deps", "-r", str(listed), *words]
        return self._build(what, words, needs[0], rules)

    def _build(self, what: str, words: list[str], need: Need, rules: BuildRules) -> ProcessOutput:
        settings = self.settings
        fresh = ["--no-cache-dir"] if rules.fresh else []
        words += translate([*self.toolchain.build_options, *need.options, *fresh])
        words += ["--no-sources", "--index-strategy=unsafe-best-match"]  # which is pip's
        words += [f"--build-constraints={self.write_lines(rules.constraints).as_uri()}"]
        words += [f"--find-links={url}" for url in self.build_links(rules)]
        first, *extras = self.build_indexes() or [""]
        if not first:
            words.append("--no-index")
        indexes = {
            "UV_DEFAULT_INDEX": first,
            "UV_INDEX": " ".join(extras),
            # uv has no way to import a keyring.
            "UV_KEYRING_PROVIDER": "" if settings.keyring_provider == "disabled" else "subprocess",
        }
        options, variables = network_settings(settings)
        variables |= {key: value for key, value in indexes.items() if value}
        return self._run(what, words + options, variables)

    def _run(self, what: str, words: list[str], variables: dict[str, str]) -> ProcessOutput:
        command = uv_command(self.toolchain.destination.interpreter, words, variables)
        return run(what, *command, shown=self.toolchain.verbose)


def require_uv(interpreter: Interpreter) -> str:
    uv = find_uv(interpreter)
    if uv is None:
        raise UsageError("uv is not installed, or not on PATH", hint="leave out --installer uv")
    return uv
