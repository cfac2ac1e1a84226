"""Imports installed packages in child processes, and says whose fault each failure is."""

from __future__ import annotations

import os
from collections.abc import Iterable, Mapping
from functools import cached_property
from importlib.metadata import PathDistribution

from packaging.utils import canonicalize_name
from packaging.version import Version

from gpupip.binaries.file_roles import is_linkable
from gpupip.binaries.python_package import main_modules
from gpupip.binaries.python_source import is_test, module_of
from gpupip.compat_matrix.failed_import import FailedImport, Role
from gpupip.compat_matrix.packages import TORCH
from gpupip.doctor.trial import TIMEOUT, JobResult, run_imports
from gpupip.environment.distributions import Distribution
from gpupip.environment.python_code import installed_files
from gpupip.machine.interpreter import Interpreter
from gpupip.progress import SILENT, Progress
from gpupip.tracebacks import root_cause

_DEEPEST_PART = 2
# An earlier one imports setuptools without requiring it, which torch.compile would find out.
_SOUND_TRITON = Version("3.3")


def _modules(installed: Distribution, extras: Iterable[str]) -> dict[str, Role]:
    """What importing it means, and what its scripts import."""
    paths = (path for path in installed_files(installed).members if not path.endswith(".pyi"))
    paths = (path for path in paths if not is_linkable(path))  # libplugin.so is no module
    own = {module: path for path in paths if (module := module_of(path)) and not is_test(module)}
    modules = dict.fromkeys(main_modules(installed.name, own), Role.PACKAGE)
    for extra in sorted(extras):  # as nemo.collections.asr is what nemo-toolkit[asr] is for
        parts = (each for each in own if canonicalize_name(each.rpartition(".")[2]) == extra)
        parts = (each for each in parts if own[each].endswith("/__init__.py") and "._" not in each)
        part = min(parts, key=lambda each: (each.count("."), each), default="")
        if 0 < part.count(".") <= _DEEPEST_PART:
            modules[part] = Role.PACKAGE
    points = PathDistribution(installed.info).entry_points.select(group="console_scripts")
    # One that asks for an extra is not expected to start without it.
    scripts = [each for each in points if each.pattern.match(each.value) and not each.extras]
    if installed.name == TORCH:  # some of its scripts are for its own developers, and never start
        scripts = []
    own_names = {installed.name, *map(canonicalize_name, modules)}
    for script in scripts:
        role = Role.SCRIPT if canonicalize_name(script.name) in own_names else Role.OPTIONAL
        modules[script.module] = max(role, modules.get(script.module, role))
    return modules


def try_imports(
    python: Interpreter,
    installed: Mapping[str, Distribution],
    names: Mapping[str, Iterable[str]],
    *,
    timeout: float = TIMEOUT,
    progress: Progress = SILENT,
) -> tuple[list[str], list[FailedImport]]:
    """The projects among *names* that have something to import, and the imports that fail.

    Each name comes with the extras that were asked of it.
    """
    present = (name for name in names if name in installed)
    modules = {name: own for name in present if (own := _modules(installed[name], names[name]))}
    imported, triton = list(modules), installed.get("triton")
    if modules and triton and triton.version < _SOUND_TRITON:
        modules.setdefault(triton.name, {"triton": Role.OPTIONAL})
    owners = _Owners(installed)
    failures: dict[tuple[str, str], FailedImport] = {}
    for result in run_imports(python, modules, timeout=timeout, progress=progress):
        if result.status != "ok":
            failure = owners.blame(result, modules[result.package].get(result.module, Role.PACKAGE))
            failures.setdefault((failure.user, failure.error), failure)
    return imported, list(failures.values())


class _Owners:
    """Tells which installed project a file or a module belongs to."""

    def __init__(self, installed: Mapping[str, Distribution]) -> None:
        self._installed = installed

    @cached_property
    def _records(self) -> list[tuple[Distribution, str]]:
        installed = self._installed.values()
        return [(e, path) for e in installed for path, *_ in e.record if module_of(path)]

    @cached_property
    def _of_file(self) -> dict[str, str]:
        roots = {
            each.location: os.path.realpath(each.location) for each in self._installed.values()
        }
        return {
            os.path.normcase(os.path.join(roots[each.location], path)): each.name
            for each, path in self._records
        }

    def _of_module(self, dotted: str) -> str:
        """The project with the longest start of *dotted*. A namespace belongs to none."""
        owners = {module_of(path): each.name for each, path in self._records}
        parts = dotted.split(".")
        starts = (".".join(parts[:count]) for count in range(len(parts), 0, -1))
        return next((owners[start] for start in starts if start in owners), "")

    def blame(self, result: JobResult, role: Role) -> FailedImport:
        cause = root_cause(result.trace)
        frames = [
            (owner, frame.function)
            for frame in cause.frames
            if (owner := self._of_file.get(os.path.normcase(os.path.realpath(frame.path))))
        ]
        importing = [owner for owner, function in frames if function == "<module>"]
        user = importing[-1] if importing else result.package
        provider = frames[-1][0] if frames else ""
        if cause.missing:
            provider = self._of_module(cause.missing)
            user = next((owner for owner, _ in reversed(frames) if owner != provider), user)
        said = [line for line in result.trace.splitlines() if not line.startswith("  ")]
        return FailedImport(
            result.package,
            result.module,
            role,
            " ".join(cause.error.split("\n\n")[0].split())[:300] or result.detail,
            "\n".join([*said, result.detail]),
            user,
            provider if provider != user else "",
            cause.missing if provider != user else "",
            result.status == "timeout",
            {name: each.version for name, each in self._installed.items()},
        )
