"""pip, as a subprocess."""

from __future__ import annotations

import json
import os
import sys
from collections.abc import Sequence
from pathlib import Path

from gpupip.environment.destination import Destination
from gpupip.installer.staging import Staged
from gpupip.installer.toolchain import BuildRules, SourceDescription, Tool, requirement_line
from gpupip.machine.interpreter import Interpreter
from gpupip.process import ProcessOutput, run, started
from gpupip.requirement import Need


def pip_command(interpreter: Interpreter) -> list[str]:
    """The environment's own pip, or else gpupip's aimed at it."""
    if interpreter.has_pip:
        return [str(interpreter.executable), "-m", "pip"]
    return [sys.executable, "-m", "pip", "--python", str(interpreter.executable)]


def hand_over(interpreter: Interpreter, words: Sequence[str], *, quietly: bool = False) -> int:
    """Run pip as the user would have. *quietly* keeps it off standard output."""
    with started([*pip_command(interpreter), *words], out=2 if quietly else None) as pip:
        return pip.wait()


def _clean_environment() -> dict[str, str]:
    kept = {key: value for key, value in os.environ.items() if not key.startswith("PIP_")}
    return {**kept, "PIP_CONFIG_FILE": os.devnull, "PIP_DISABLE_PIP_VERSION_CHECK": "1"}


class Pip(Tool):
    """Installs and builds with pip."""

    name = "pip"
    warning_label = "WARNING"

    def place(
        self, wheels: Sequence[Staged], into: Destination, more: Sequence[str]
    ) -> ProcessOutput:
        words = ["install", "--no-deps", "--no-index", "--no-cache-dir", *more]
        words += [f"--find-links={wheels[0].path.parent}", *self.toolchain.place_options]
        listed = self.write_lines(each.pin for each in wheels)
        return self._run("pip install", [*words, *self._into(into), f"--requirement={listed}"], {})

    def install_sources(
        self, needs: Sequence[Need], into: Destination, rules: BuildRules
    ) -> ProcessOutput:
        options = dict.fromkeys([*self.toolchain.place_options, *self.toolchain.build_options])
        words = ["install", *self._into(into), *options]
        return self._build("pip install", words, needs, rules)

    def uninstall(self, names: Sequence[str]) -> None:
        listed = f"--requirement={self.write_lines(names)}"
        self._run("pip uninstall", ["uninstall", "--yes", *self.toolchain.consent, listed], {})

    def build_wheel(self, need: Need, folder: Path, rules: BuildRules) -> None:
        # `pip wheel` takes every option that a build does.
        words = ["wheel", f"--wheel-dir={folder}", *self.toolchain.build_options]
        self._build(f"building {need.name}", words, [need], rules)

    def describe(self, need: Need, rules: BuildRules) -> SourceDescription:
        report = self.new_path(".json")
        words = ["install", "--dry-run", "--ignore-installed", "--ignore-requires-python"]
        words += [f"--report={report}", *self.toolchain.build_options]
        if need.editable:  # or a checkout would be left in the environment
            words.append(f"--src={self.new_path()}")
        self._build(f"reading the metadata of {need}", words, [need], rules)
        metadata = json.loads(report.read_bytes())["install"][0]["metadata"]
        return SourceDescription(
            metadata["name"],
            metadata["version"],
            tuple(metadata.get("requires_dist", ())),
            metadata.get("requires_python", ""),
        )

    def _into(self, into: Destination) -> list[str]:
        # With --prefix or --root, pip would otherwise uninstall from the environment itself.
        words = [*into.words(), "--ignore-installed" if into.detached else "--force-reinstall"]
        return [*words, "--no-user"] if not (into.detached or into.in_user_site) else words

    def _build(
        self, what: str, words: list[str], needs: Sequence[Need], rules: BuildRules
    ) -> ProcessOutput:
        listed = self.write_lines(map(requirement_line, needs))
        words = [each for each in words if each != "--isolated"]  # it would hide the variables
        words += ["--no-deps", f"--requirement={listed}", *needs[0].options]
        words += ["--no-cache-dir"] if rules.fresh else []
        return self._run(what, words, self._build_variables(rules))

    def _build_variables(self, rules: BuildRules) -> dict[str, str]:
        """Variables, unlike options, reach every nested pip and keep passwords out of ``ps``."""
        settings, constraints = self.settings, self.write_lines(rules.constraints).as_uri()
        first, *extras = (not settings.offline and self.build_indexes()) or [""]
        variables = {
            # pip applies ordinary constraints to builds before 26.2, and its own kind from 25.3.
            "CONSTRAINT": constraints,
            # It refuses that kind beside --no-build-isolation.
            "BUILD_CONSTRAINT": constraints if self.toolchain.isolated_builds else "",
            "INDEX_URL": first,
            "NO_INDEX": "" if first else "1",
            "EXTRA_INDEX_URL": " ".join(extras),
            "FIND_LINKS": " ".join(self.build_links(rules)),
            "TRUSTED_HOST": " ".join(settings.trusted_hosts),
            "KEYRING_PROVIDER": settings.keyring_provider,
            "PROXY": settings.proxy,
            "NO_PROXY_ENV": "1" if settings.proxy == "" else "",
            "CERT": settings.cert,
            "CLIENT_CERT": settings.client_cert,
            "TIMEOUT": str(settings.timeout),
            "RETRIES": str(settings.retries),
        }
        return {f"PIP_{key}": value for key, value in variables.items() if value}

    def _run(self, what: str, words: list[str], variables: dict[str, str]) -> ProcessOutput:
        pip = pip_command(self.toolchain.destination.interpreter)
        environment = {**_clean_environment(), **variables}
        return run(what, [*pip, *words], environment, shown=self.toolchain.verbose)
