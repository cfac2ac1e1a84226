"""Reads what a package's Python source needs, by following its import without running it."""

from __future__ import annotations

import re
import sys
from collections import Counter
from collections.abc import Callable, Container, Iterable, Iterator, Mapping
from contextlib import suppress

from packaging.utils import canonicalize_name

from gpupip.binaries.archive import Archive
from gpupip.binaries.blobs import OverBudgetError
from gpupip.binaries.placeholders import read_placeholder
from gpupip.binaries.python_checks import read_checks
from gpupip.binaries.python_source import is_test, module_of, parse, texts
from gpupip.binaries.python_toolkit import with_toolkit_uses
from gpupip.binaries.python_uses import Block, Chance, ModuleUses, read_uses
from gpupip.compat_matrix.python_code import PythonReading, Reach, Use
from gpupip.compat_matrix.removals import library_modules

LARGE_PACKAGE = 200
"""In a package of more modules, a module that few others import is not searched."""
_CENTRAL_SHARE = 0.05
_CORE_SHARE = 0.15
"""A large package is of no use without a module that so many others import, such as
``diffusers.pipelines.pipeline_utils``."""
_MOST_ALIASES = 8
_FEW_MODULES = 3
_FEWEST_IMPORTERS = 5
_WALKERS = ("pkgutil.walk_packages", "pkgutil.iter_modules")
_ENDING = re.compile(r"""\.endswith\(["'](\w*\.py)["']\)""")

_NOT_THE_PACKAGE = re.compile(
    r"setup|conftest|versioneer|build|tools?|scripts?|docs?|demos?|examples?|benchmarks?|testing"
)
_SCRIPTS = re.compile(r"^\[(?:console_scripts|project\.scripts)\]\n((?:[^\[\n].*\n|\n)*)", re.M)
_SCRIPT = re.compile(r"""= *["']?([\w.]+) *: *[\w.]+["']? *$""", re.MULTILINE)
_EXTENDS_PATH = re.compile(r"\bsys\.path(?:\.(?:insert|append|extend)\(| *\+?= )")
_FROM = re.compile(r"^([ \t]*)from +(\.*)([\w.]*) +import +(\([^)]*\)|(?:.*\\\n)*.*)", re.MULTILINE)
_IMPORT = re.compile(r"^[ \t]*import +(.+)", re.MULTILINE)
_UNGUARDED = re.compile(r"^(?:import|from) +(\w+)", re.MULTILINE)
_ALIAS = re.compile(r"([\w.]+)(?: +as +(\w+))?")
# The standard library of any Python that gpupip installs for; distutils left it in 3.12.
_STANDARD = (sys.stdlib_module_names | {"tomllib", "annotationlib", "compression"}) - {"distutils"}


def read_python(
    archive: Archive, name: str, is_removed: Callable[[str], bool], budget: int | None = None
) -> PythonReading:
    """*is_removed* tells the dotted names that some release removed.

    Raises MalformedError, and OverBudgetError if fetching the source exceeds *budget* bytes.
    """
    owners = {path: module for path in archive.members if (module := module_of(path))}
    tops = _top_modules(archive, owners.values())
    paths = {
        path: module
        for path, module in owners.items()
        if path.endswith(".py") and module.partition(".")[0] in tops and not is_test(module)
    }
    if budget is not None and sum(archive.members[path].cost for path in paths) > budget:
        raise OverBudgetError(f"the Python source of {name} is more than the budget for reading")
    package = _Package({paths[path]: (path, text) for path, text in texts(archive, paths)})
    package.follow(main_modules(name, package.sources), Reach.IMPORT)
    package.note_common_imports()
    package.follow(_script_modules(archive), Reach.SCRIPT)
    package.read_the_rest(is_removed)
    setup = archive.text("setup.py") if "setup.py" in archive.members else ""
    reading = package.reading(tops, is_removed, read_placeholder(archive, setup))
    cu_files = sum(path.endswith(".cu") for path in archive.members)
    return with_toolkit_uses(reading, [text for _, text in package.sources.values()], cu_files)


def _top_modules(archive: Archive, modules: Iterable[str]) -> set[str]:
    """An sdist holds more than it installs, and then its egg-info says which."""
    tops = {module.partition(".")[0] for module in modules}
    for path in archive.members:
        if path.endswith(".egg-info/top_level.txt") and path.count("/") == 1:
            tops &= set(archive.text(path).split())
    return {top for top in tops if not (is_test(top) or top in ("setup", "conftest"))}


def main_modules(name: str, sources: Mapping[str, object]) -> list[str]:
    """What ``import`` of the project means: ``pyannote.audio``, or its only or largest package."""
    outermost = [
        module
        for module in sources
        if not any(module[: dot.start()] in sources for dot in re.finditer(r"\.", module))
    ]
    named = [module for module in outermost if canonicalize_name(module) == name]
    others = [
        module
        for module in outermost
        if not (module.startswith("_") or _NOT_THE_PACKAGE.fullmatch(module.partition(".")[0]))
    ]
    alike = [module for module in others if module.lower() in name.split("-")]
    if named or len(alike) == 1:
        return named or alike
    sizes = Counter(top for module in sources for top in _starts(module) if top in others)
    return [module for module, _ in sizes.most_common(1)]


def _script_modules(archive: Archive) -> Iterator[str]:
    """The modules of the console scripts that ask for no extra."""
    for path in archive.members:
        if path.endswith("-info/entry_points.txt") or path == "pyproject.toml":
            for section in _SCRIPTS.findall(archive.text(path).replace("\r", "") + "\n"):
                yield from _SCRIPT.findall(section)


def _starts(dotted: str) -> Iterator[str]:
    """``a``, ``a.b`` and ``a.b.c`` for the last of them."""
    parts = dotted.split(".")
    return (".".join(parts[:count]) for count in range(1, len(parts) + 1))


def _parts(modules: Iterable[str]) -> set[tuple[str, ...]]:
    """The modules and packages just under the top one that *modules* lie in."""
    return {tuple(module.split(".")[:2]) for module in modules}


def _mentions(text: str) -> Iterator[str]:
    """The libraries' dotted names that a text search finds. It spares parsing most files."""
    libraries, aliases = library_modules(), dict[str, str]()
    for _, dots, source, names in _FROM.findall(text):
        if not dots and source.partition(".")[0] in libraries:
            yield source
            aliases |= {alias or each: f"{source}.{each}" for each, alias in _ALIAS.findall(names)}
    for module, alias in _ALIAS.findall(" ".join(_IMPORT.findall(text))):
        if (top := module.partition(".")[0]) in libraries:
            yield module
            aliases[alias or top] = module if alias else top
    yield from aliases.values()
    for start, rest in set(re.findall(r"\b(\w+)((?:\.\w+)+)", text)) if aliases else ():
        if start in aliases:
            yield aliases[start] + rest


def _imports_from(block: Block, listers: tuple[str, ...]) -> bool:
    """Whether it calls one of *listers* and ``import_module``, and lets a failed import through."""
    lists = any(name.endswith(listers) and chance for name, chance in block.calls.items())
    return lists and "importlib.import_module" in block.calls and not block.recovers


class _Package:
    """One package's modules, and the blocks of them that are known to run."""

    def __init__(self, sources: Mapping[str, tuple[str, str]]) -> None:
        self.sources = sources
        """Each module's path and text."""
        self._parsed: dict[str, ModuleUses] = {}
        self._checks: dict[str, list[str]] = {}
        self._reaches_little = self._is_bare = False
        """Its import reaches next to nothing, so users import the modules that they want. That of
        a bare package does not even reach a library."""
        self._core: set[tuple[str, str]] = set()
        self._common: list[Use] = []
        self._running: dict[tuple[str, str], Reach] = {}  # by module and function, or ""

    def _module(self, module: str) -> ModuleUses:
        if module not in self._parsed:
            path, text = self.sources[module]
            found = ModuleUses()
            if tree := parse(text):
                with suppress(RecursionError):
                    found = read_uses(tree, module, is_package=path.endswith("/__init__.py"))
                    self._checks[module] = list(read_checks(tree, found.bindings))
            self._parsed[module] = found
        return self._parsed[module]

    def _block(self, module: str, function: str) -> Block:
        found = self._module(module)
        return found.functions[function] if function else found.body

    def follow(self, modules: Iterable[str], reach: Reach) -> None:
        """Note all that surely runs when *modules* are imported."""
        self._running |= dict.fromkeys(self._reached(modules), reach)

    def _reached(self, modules: Iterable[str]) -> set[tuple[str, str]]:
        """The further blocks that surely run when *modules* are imported."""
        reached: set[tuple[str, str]] = set()
        waiting = [(each, "") for module in modules for each in self._own(module)]
        while waiting:
            place = waiting.pop()
            if place in self._running or place in reached:
                continue
            reached.add(place)
            block = self._block(*place)
            for name in (name for name, chance in block.imports.items() if chance is Chance.SURE):
                waiting += ((each, "") for each in self._own(name))
            for name in (name for name, chance in block.calls.items() if chance is Chance.SURE):
                waiting += self._callee(name, self.sources)
            if not place[1]:
                waiting += ((each, "") for each in self._listed_imports(place[0]))
        return reached

    def _listed_imports(self, package: str) -> Iterator[str]:
        """What it imports by listing its own folder, as a registry of models does."""
        text, body = self.sources[package][1], self._module(package).body
        if "__path__" in text or "[__name__]" in text:
            calls = [name for name, chance in body.calls.items() if chance is Chance.SURE]
            helpers = [self._block(*e) for name in calls for e in self._callee(name, self.sources)]
            walks = any(_imports_from(block, _WALKERS) for block in (body, *helpers))
            endings: tuple[str, ...] = ("/__init__.py",) if walks else ()
        elif "__file__" in text and _imports_from(body, ("listdir", "scandir")):
            endings = tuple(_ENDING.findall(text))
        else:
            return
        for module, (path, _) in self.sources.items():
            parent, _, name = module.rpartition(".")
            is_exception = module in text or name.startswith("_")  # it spells those out
            if parent == package and path.endswith(endings) and not is_exception:
                yield module

    def _own(self, dotted: str) -> list[str]:
        """The package's modules that importing a name runs."""
        return [start for start in _starts(dotted) if start in self.sources]

    def _callee(self, dotted: str, among: Container[str]) -> list[tuple[str, str]]:
        """The function behind a name, which its modules may have passed on from one to the next."""
        for _ in range(_MOST_ALIASES):
            module = next((e for e in reversed(self._own(dotted)) if e != dotted), None)
            if module is None or module not in among:
                break
            found, name = self._module(module), dotted[len(module) + 1 :]
            first, dot, rest = name.partition(".")
            meaning = found.bindings.get(first, "")
            if meaning == f"{module}.{first}":
                functions = (name, f"{name}.__init__")
                return [(module, each) for each in functions if each in found.functions]
            dotted = meaning + dot + rest
        return []

    def note_common_imports(self) -> None:
        """Once the import has been followed: of a bare package, what most of its parts import.

        simpletransformers has an empty ``__init__``, and imports torch without requiring it.
        rapidocr imports torch in many modules too, but all are of one optional engine.
        """
        self._reaches_little = len(self._parsed) <= _FEW_MODULES
        imported = (name for place in self._running for name in self._block(*place).imports)
        uses_a_library = any(name.partition(".")[0] in library_modules() for name in imported)
        self._is_bare = self._reaches_little and not uses_a_library
        importers: dict[str, list[str]] = {}
        for module, (_, text) in self.sources.items() if self._is_bare else ():
            for top in set(_UNGUARDED.findall(text)):
                importers.setdefault(top, []).append(module)
        every = _parts(module for modules in importers.values() for module in modules)
        self._common = [
            Use(top, Reach.SCRIPT, min(modules))
            for top, modules in importers.items()
            if len(modules) >= _FEWEST_IMPORTERS and 2 * len(_parts(modules)) > len(every)
        ]

    def read_the_rest(self, is_removed: Callable[[str], bool]) -> None:
        """Parse the other modules that matter, and in which a removed name seems to occur."""
        is_large = len(self.sources) > LARGE_PACKAGE and not self._reaches_little
        shares = self._shares() if is_large else dict.fromkeys(self.sources, 1.0)
        if is_large:
            self._core = self._reached(each for each in shares if shares[each] >= _CORE_SHARE)
        for module in (each for each in self.sources if shares[each] >= _CENTRAL_SHARE):
            if module in self._parsed or _NOT_THE_PACKAGE.fullmatch(module.partition(".")[0]):
                continue
            if any(map(is_removed, _mentions(self.sources[module][1]))):
                self._module(module)

    def _shares(self) -> dict[str, float]:
        """For each module, the share of the package's modules that import it."""
        counts: Counter[str] = Counter()
        for module, (path, text) in self.sources.items():
            parts = [*module.split("."), *(["__init__"] if path.endswith("/__init__.py") else [])]
            counts.update(
                {
                    ".".join([*parts[: -len(dots)], source]).strip(".") if dots else source
                    for indent, dots, source, _ in _FROM.findall(text)
                    if not indent
                }
            )
        return {module: counts[module] / len(self.sources) for module in self.sources}

    def _blocks(self) -> Iterator[tuple[tuple[str, str], Block, Reach]]:
        """Every block that was parsed, but for those that are only ever entered under a guard."""
        chances: dict[tuple[str, str], Chance] = {}
        for found in self._parsed.values():
            for block in (found.body, *found.functions.values()):
                entered = [((e, ""), c) for n, c in block.imports.items() for e in self._own(n)]
                entered += [
                    (e, c) for n, c in block.calls.items() for e in self._callee(n, self._parsed)
                ]
                for place, chance in entered:
                    chances[place] = max(chance, chances.get(place, chance))
        for module, found in sorted(self._parsed.items()):
            for function, block in {"": found.body, **found.functions}.items():
                guarded = Chance.GUARDED in (chances.get((module, e)) for e in ("", function))
                place = module, function
                if place in self._running or place in self._core or not guarded:
                    least = Reach.MODULE if self._is_bare and not function else Reach.LATER
                    yield place, block, self._running.get(place, least)

    def _bundled(self) -> set[str]:
        """What it may import from its own folders, as setuptools does from ``_vendor``."""
        running = {module for module, _ in self._running}
        if not any(_EXTENDS_PATH.search(self.sources[module][1]) for module in running):
            return set()
        return {part for module in self.sources for part in module.split(".")}

    def reading(
        self, tops: set[str], is_removed: Callable[[str], bool], placeholder: str | None
    ) -> PythonReading:
        libraries = library_modules().keys() - tops
        patches = {name for found in self._parsed.values() for name in found.patches}
        own = tops | self._bundled()
        uses: list[Use] = []
        imports = [*self._common]
        for place, block, reach in self._blocks():
            # What the core imports may be an optional framework, but a removed name is a fault.
            module, used = place[0], Reach.SCRIPT if place in self._core else reach
            excused = patches | self._parsed[module].probed
            for name, chance in block.uses.items():
                if chance and name.split(".")[0] in libraries and excused.isdisjoint(_starts(name)):
                    surely = used if chance is Chance.SURE else Reach.LATER
                    uses.append(Use(name, surely, module if is_removed(name) else ""))
            for name, chance in block.imports.items() if reach >= Reach.SCRIPT else ():
                if chance is Chance.SURE and (top := name.partition(".")[0]):
                    imports.append(Use(top, reach, module))
        checks = [
            Use(check, self._running[module, ""], module)
            for module, found in self._checks.items()
            for check in found
            if (module, "") in self._running
        ]
        return PythonReading(
            tuple(sorted(tops)),
            _without_starts(_surest(uses)),
            _surest(use for use in imports if use.name not in _STANDARD and use.name not in own),
            _surest(checks),
            tuple(sorted(filter(is_removed, patches))),
            placeholder,
            len(self.sources),
        )


def _surest(uses: Iterable[Use]) -> tuple[Use, ...]:
    """One of each name."""
    ordered = sorted(uses, key=lambda use: (use.reach, -len(use.module), use.module))
    return tuple(sorted({use.name: use for use in ordered}.values()))


def _without_starts(uses: tuple[Use, ...]) -> tuple[Use, ...]:
    """``torch.nn`` says nothing beside ``torch.nn.Linear``."""
    implied = {
        (start, reach)
        for use in uses
        for start in _starts(use.name.rpartition(".")[0])
        for reach in Reach
        if reach <= use.reach
    }
    return tuple(use for use in uses if (use.name, use.reach) not in implied)
