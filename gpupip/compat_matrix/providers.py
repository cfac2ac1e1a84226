"""The project that provides a top-level module: from a package's own extras, or a vetted table."""

from __future__ import annotations

import re
from collections.abc import Container, Iterable

from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name

from gpupip.compat_matrix.build import Build
from gpupip.compat_matrix.packages import load_data, platform_name, traits
from gpupip.compat_matrix.python_names import missing
from gpupip.compat_matrix.removals import library_modules
from gpupip.compat_matrix.target import Target
from gpupip.requirement import Need

_WORD = re.compile(r"[A-Za-z](?:[\w.-]*\w)?")
_WITH_AN_EXTRA = re.compile(r"([\w.-]+)\[([\w.-]+)\]")
_TO_INSTALL = re.compile(rf"pip3? install (?:-\S+ )*['\"`]?({_WORD.pattern})")


def vetted_projects(module: str) -> list[str]:
    """The projects that are known to install a top-level module, the one to add first."""
    listed: list[str] = load_data("python.toml")["providers"].get(module, [])
    library = library_modules().get(module)
    return listed or ([library] if library else [])


def from_extras(module: str, user: Build, target: Target) -> Need | None:
    """The requirement for *module* that *user* itself states, in one of its extras."""
    names = (*vetted_projects(module), canonicalize_name(module))
    stated = user.requirements(target, names, user.extras)
    needs = [need for need in stated if need.name in names and not need.url]
    if len({str(need) for need in needs}) > 1:  # its extras disagree, as one for each CUDA does
        return Need(needs[0].name)
    if needs and traits(needs[0].name).in_stack:  # a pin there is the torch of the author's day
        floors = (str(each) for each in needs[0].specifier if each.operator in (">", ">="))
        return Need(needs[0].name, SpecifierSet(",".join(floors)))
    return needs[0] if needs else None


def advised(
    error: str, users: Iterable[Build], present: Container[str], target: Target
) -> list[str]:
    """What an error asks to have installed, as in "run pip install app[audio]".

    Only what is not *present*, and what an extra of one of its *users* or the table has.
    """
    if not re.search("install|requires", error, re.IGNORECASE):
        return []
    for user in users:
        for project, extra in _WITH_AN_EXTRA.findall(error):
            if canonicalize_name(project) == user.name:
                stated = user.requirements(target, extras=frozenset([canonicalize_name(extra)]))
                absent = [str(e) for e in stated if not (e.url or e.name in present)]
                if absent:
                    return absent
        for word in _WORD.findall(error):
            need = from_extras(word, user, target)
            if need and need.name not in present:
                return [str(need)]
    vetted = {names[0] for names in load_data("python.toml")["providers"].values()}
    asked: Iterable[str] = map(canonicalize_name, _TO_INSTALL.findall(error))
    return [name for name in asked if name in vetted and name not in present][:1]


def provider(module: str, user: Build | None, target: Target) -> str | None:
    """The requirement to add for a top-level module that *user* imports and nothing installs.

    None where that would be a guess: a project with a module's name may be anybody's.
    """
    if module == "distutils":  # Python 3.12 removed it, and setuptools has a copy (PEP 632)
        return "setuptools"
    if removal := missing(module, {}):
        return removal.bound
    need = from_extras(module, user, target) if user else None
    project = need.name if need else next(iter(vetted_projects(module)), None)
    if project is None or (project == "triton" and target.platform.startswith("mac")):
        return None
    here = platform_name(project, target.platform)
    return str(need) if need and here == project else here
