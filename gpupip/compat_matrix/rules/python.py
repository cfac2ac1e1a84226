"""Whether a set's Python code finds what it uses: names, modules and the versions it checks for."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property

from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name
from packaging.version import Version

from gpupip.codes import Code
from gpupip.compat_matrix import providers
from gpupip.compat_matrix.build import Build
from gpupip.compat_matrix.findings import Finding, Verdict
from gpupip.compat_matrix.inventory import Extent, Inventory
from gpupip.compat_matrix.matrix import Matrix
from gpupip.compat_matrix.packages import TORCH, is_support, matches, traits
from gpupip.compat_matrix.python_code import PythonReading, Reach, Use
from gpupip.compat_matrix.removals import Removal, libraries, library_modules, library_of, parents
from gpupip.compat_matrix.target import Target
from gpupip.requirement import line_name, parse_pep508
from gpupip.text import listing

# A package of more modules has many jobs. That one of them fails, as Lightning's export to
# TorchScript does, is worth an older NumPy but not an older torch or transformers.
_ONE_JOB = 30
# onnxruntime-gpu installs the module onnxruntime, and cupy-cuda12x the module cupy.
_FLAVOUR = re.compile(r"([a-z\d]+)(?:-(?:[cg]pu|cu(?:da)?\d+x?|rocm[\d-]*|nightly|windows))+")
_CHECK = re.compile(r"(\w+)(.+)")


def judge_python(inventory: Inventory, target: Target, matrix: Matrix) -> Iterator[Finding]:
    """Of each build whose Python source was read."""
    case = _PythonSet(inventory, target, matrix)
    for name, build in sorted(inventory.builds.items()):
        if reading := build.python:
            yield from case.unread(build, reading)
            yield from case.removed_names(build, reading)
            yield from case.checks(build, reading)
            if inventory.extent in (Extent.RESOLVED, Extent.EXACT) or name in inventory.named:
                yield from case.undeclared(build, reading)


def _has_start(dotted: str, starts: Iterable[str]) -> str | None:
    return next((each for each in starts if f"{dotted}.".startswith(f"{each}.")), None)


def _may_import(user: PythonReading | None, used: PythonReading | None) -> bool:
    if user is None or used is None or not user.modules:  # unread, or only a list of requirements
        return True
    return any(each.name in used.modules for each in user.imports)


@dataclass
class _PythonSet:
    """The packages of one inventory, as Python's import system would see them."""

    inventory: Inventory
    target: Target
    matrix: Matrix

    @cached_property
    def _libraries(self) -> Mapping[str, Build]:
        """The build behind each top-level module whose removals are recorded."""
        builds = {library_of(name): build for name, build in self.inventory.builds.items()}
        return {top: builds[name] for top, name in library_modules().items() if name in builds}

    @cached_property
    def _patches(self) -> set[str]:
        readings = (build.python for build in self.inventory.builds.values())
        return {name for reading in readings if reading for name in reading.patches}

    @cached_property
    def _required(self) -> Mapping[str, set[str]]:
        """Who requires each project, whether or not the inventory lists that project."""
        found: dict[str, set[str]] = {}
        for edge in self.inventory.edges:
            found.setdefault(edge.need.name, set()).add(edge.by)
        for build in self.inventory.builds.values():
            for need in self.inventory.requirements(build, self.target):
                found.setdefault(need.name, set()).add(build.name)
        return found

    @cached_property
    def _owners(self) -> Mapping[str, Build]:
        """The build behind each top-level module, as far as that is known."""
        builds = self.inventory.builds.values()
        read = {module: each for each in builds if each.python for module in each.python.modules}
        return {**read, **self._libraries}

    @cached_property
    def _likely_owners(self) -> Mapping[str, Build]:
        """The same for builds whose source was not read, by their names and native libraries."""
        builds = self.inventory.builds.values()
        flavours = {m[1]: each for each in builds if (m := _FLAVOUR.fullmatch(each.name))}
        native = {e.path.partition("/")[0]: b for b in builds for e in b.contents.libraries}
        return {**flavours, **native}

    def _requirers(self, name: str) -> set[str]:
        return self._required.get(name, set()) - {"", name}

    def _is_asked_for(self, name: str) -> bool:
        """Whether the user means to use it: it or an extra of its name was asked for, as in
        ``layoutparser[effdet]``, or nothing else explains it."""
        inventory, users = self.inventory, self._requirers(name)
        chosen = (inventory.extras.get(each, ()) for each in users & inventory.named)
        return name in inventory.named or not users or any(name in each for each in chosen)

    def _is_imported(self, name: str, seen: frozenset[str] = frozenset()) -> bool:
        """Whether importing what was asked for imports it, for all that the readings show."""
        if self._is_asked_for(name):
            return True
        builds = self.inventory.builds
        return any(
            _may_import(builds[other].python, builds[name].python)
            and self._is_imported(other, seen | {name})
            for other in self._requirers(name) & builds.keys() - seen
        )

    def _is_certain(self, build: Build, use: Use) -> bool:
        if use.reach is Reach.IMPORT:
            return self._is_imported(build.name)
        return use.reach is Reach.SCRIPT and self._is_asked_for(build.name)

    def _removal(self, dotted: str) -> Removal | None:
        top = dotted.partition(".")[0]
        library = self._libraries.get(top)
        if library is None:
            return None
        found = self.matrix.history(library_modules()[top]).removal(dotted, library.version)
        if found is None and library.python and (gone := _has_start(dotted, library.python.lacks)):
            found = Removal(library.name, gone, Version(library.series))
        if found is None or _has_start(dotted, self._patches):
            return None
        return found._replace(project=library.name)

    def unread(self, build: Build, reading: PythonReading) -> Iterator[Finding]:
        if reading.outage:
            message = f"whether {build.label} imports is not known: {reading.outage}"
            verdict = Verdict.UNKNOWN if build.name in self.inventory.named else Verdict.RUNS
            yield Finding(Code.INDEX_UNREACHABLE, verdict, build.name, message, warn=True)

    def removed_names(self, build: Build, reading: PythonReading) -> Iterator[Finding]:
        """One finding for each library: the oldest certain removal, or the latest probable one."""
        certain: dict[str, list[tuple[Removal, Use]]] = {}
        probable: dict[str, list[tuple[Removal, Use]]] = {}
        for use in reading.uses:
            if removal := self._removal(use.name):
                if self._is_certain(build, use):
                    certain.setdefault(removal.project, []).append((removal, use))
                elif self._may_matter(build, use, removal):
                    probable.setdefault(removal.project, []).append((removal, use))
        for project, found in sorted((probable | certain).items()):
            release = (min if project in certain else max)(each.release for each, _ in found)
            alike = [pair for pair in found if pair[0].release == release]
            finding = _removed(build, alike, is_certain=project in certain)
            is_minor = reading.size > _ONE_JOB and all(e.reach is Reach.LATER for _, e in alike)
            if is_minor and not libraries()[library_of(project)].get("general"):
                finding = replace(finding, avoid=None)
            yield finding

    def _may_matter(self, build: Build, use: Use, removal: Removal) -> bool:
        """Not if it is code for a library that the package does without, or for releases of
        one that its own requirements rule out."""
        if not (use.reach is Reach.IMPORT or self._is_asked_for(build.name)):
            return False
        library, top = library_of(removal.project), use.name.partition(".")[0]
        stated = self.inventory.requirements(build, self.target, library)
        needs = [need for need in stated if library_of(need.name) == library]
        imported = (each.name for each in (build.python or PythonReading()).imports)
        if not (needs or top in imported or libraries()[library].get("general")):
            return False
        return not any(
            Version(clause.version.removesuffix(".*")) >= removal.release
            for need in needs
            for clause in need.specifier
            if clause.operator in (">=", ">", "==", "~=")
        )

    def _provider_of(self, module: str) -> Build | None:
        if module in self._owners:
            return self._owners[module]
        builds = self.inventory.builds
        names = (*providers.vetted_projects(module), canonicalize_name(module))
        named = (builds[each] for each in names if each in builds)
        return next(named, None) or self._likely_owners.get(module)

    def checks(self, build: Build, reading: PythonReading) -> Iterator[Finding]:
        by_module: dict[str, list[tuple[str, Use]]] = {}
        for use in reading.checks:
            if match := _CHECK.fullmatch(use.name):
                by_module.setdefault(match[1], []).append((match[2], use))
        for module, bounds in by_module.items():
            other = self._provider_of(module)
            if other is None or other is build:
                continue
            broken = [use for bound, use in bounds if not matches(bound, other.version)]
            if broken:
                wanted = f"{other.name}{SpecifierSet(','.join(bound for bound, _ in bounds))}"
                message = f"{build.label} refuses to import beside {other.label}: it wants {wanted}"
                certain = any(self._is_certain(build, use) for use in broken)
                yield Finding(
                    Code.NEIGHBOUR_VERSION,
                    Verdict.FAILS if certain else Verdict.RUNS,
                    build.name,
                    message,
                    f"use {wanted}",
                    warn=not certain,
                    avoid=wanted,
                    related=(other.name,),
                )

    @cached_property
    def _is_complete(self) -> bool:
        """Whether no package that the inventory lacks can come along with one that it has."""
        builds = self.inventory.builds
        if self.inventory.extent is not Extent.RESOLVED:
            return self.inventory.extent is Extent.EXACT
        unfollowed = {name for name, build in builds.items() if build.contents.requires is None}
        unfollowed |= self._required.keys() - builds.keys()
        # What only torch and its libraries require, such as sympy, brings nothing that is vetted.
        askers = (self._requirers(name) or {name} for name in unfollowed)
        return all(each == TORCH or is_support(each) for names in askers for each in names)

    def _is_absent(self, module: str, project: str) -> bool:
        if module == "distutils":
            return self.target.python >= (3, 12) and project not in self.inventory.builds
        if site := self.inventory.site:
            files = (f"{module}/__init__.py", f"{module}.py", f"{module}.*.so", f"{module}.*.pyd")
            if any(site.disk.matching(at, each) for at in site.import_path for each in files):
                return False
        if project in self.inventory.builds:
            return False
        # Whatever else is left out of an inventory, the stack is not.
        is_tracked = traits(project).in_stack and self.inventory.extent is Extent.RESOLVED
        return (self._is_complete or is_tracked) and project not in self._required

    def undeclared(self, build: Build, reading: PythonReading) -> Iterator[Finding]:
        # Beside a file that has no torch, a base image or conda may bring it, and much else.
        is_whole = bool(self.inventory.site or self.inventory.named or TORCH in self._libraries)
        absent: dict[bool, dict[str, str]] = {}
        for use in reading.imports:
            if use.name != "distutils" and self._provider_of(use.name):
                continue
            text = providers.provider(use.name, build, self.target)
            if text is None or not self._is_absent(use.name, line_name(text)):
                continue
            # A script may well be meant for those who chose the extra.
            is_extra = providers.from_extras(use.name, build, self.target) is not None
            certain = self._is_certain(build, use) and not (is_extra and use.reach is Reach.SCRIPT)
            if certain or self._is_asked_for(build.name):
                absent.setdefault(certain and is_whole, {})[use.name] = text
        for certain, found in absent.items():
            add = tuple(dict.fromkeys(found.values()))
            yield Finding(
                Code.UNDECLARED_REQUIREMENT,
                Verdict.FAILS if certain else Verdict.RUNS,
                build.name,
                f"{build.label} imports {listing(found)}, which it does not declare",
                f"add {listing(add)}",
                warn=not certain,
                add=add,
                related=tuple(parse_pep508(text).name for text in add),
            )


def _removed(build: Build, found: list[tuple[Removal, Use]], *, is_certain: bool) -> Finding:
    removal, use = found[0]
    names = sorted({each.name for each, _ in found})
    shown = [*names[:2], f"{len(names) - 2} more"] if len(names) > 3 else names
    is_plain = canonicalize_name(next(parents(removal.name))[1]) == removal.project
    release = removal.series if is_plain else f"{removal.project} {removal.series}"
    fix = f"use {removal.bound}, or a release of {build.name} that does without"
    if not is_certain:
        fix = f"if {use.module or 'it'} fails for that, use {removal.bound}"
    return Finding(
        Code.PYTHON_API,
        Verdict.FAILS if is_certain else Verdict.RUNS,
        build.name,
        f"{build.label} uses {listing(shown)}, which {release} removed",
        fix,
        warn=not is_certain,
        avoid=removal.bound,
        related=(removal.project,),
    )
