"""What one module imports, calls and uses of other modules, and how surely each line runs."""

from __future__ import annotations

import ast
import enum
from collections.abc import Iterable
from dataclasses import dataclass, field, replace

from gpupip.binaries.python_guards import (
    Outcome,
    asks_only_for,
    insisted_on,
    outcome,
    recovers,
    returns,
    suppresses,
)
from gpupip.binaries.python_source import children, dotted, imported_from

_Function = ast.FunctionDef | ast.AsyncFunctionDef
_WITH_A_SCOPE = frozenset([ast.Lambda, ast.GeneratorExp, ast.ListComp, ast.DictComp])


class Chance(enum.IntEnum):
    """Whether a line runs once the module or function around it does."""

    GUARDED = 0
    """Not where the name is missing, or not so that the program fails."""
    MAYBE = 1
    SURE = 2


@dataclass
class Block:
    """The absolute dotted names in a module's own body, or in one function."""

    imports: dict[str, Chance] = field(default_factory=dict)
    uses: dict[str, Chance] = field(default_factory=dict)
    calls: dict[str, Chance] = field(default_factory=dict)
    recovers: bool = False
    """Somewhere it goes on after a failed import."""


@dataclass
class ModuleUses:
    """The reading of one module."""

    body: Block = field(default_factory=Block)
    functions: dict[str, Block] = field(default_factory=dict)
    """By name within the module, as ``load`` or ``Model.__init__``."""
    bindings: dict[str, str] = field(default_factory=dict)
    """What each of its names stands for, as ``np`` does for ``numpy``."""
    probed: set[str] = field(default_factory=set)
    """The names that it asks about with ``hasattr`` or ``getattr``."""
    patches: set[str] = field(default_factory=set)
    """The names that it assigns to in other modules."""


def read_uses(tree: ast.Module, module: str, *, is_package: bool) -> ModuleUses:
    found = ModuleUses()
    reader = _Reader(module, is_package, found, found.body, found.bindings)
    reader.block(tree.body, Chance.SURE)
    for name, function in reader.deferred:
        block = found.functions.setdefault(name, Block())
        scope = found.bindings | {each.arg: "" for each in _arguments(function)}
        inner = _Reader(module, is_package, found, block, scope, in_function=True)
        inner.block(function.body, Chance.SURE)
    return found


def _arguments(function: _Function) -> list[ast.arg]:
    return [each for each in children(function.args) if isinstance(each, ast.arg)]


def _note(names: dict[str, Chance], name: str, chance: Chance) -> None:
    if chance >= names.get(name, chance):
        names[name] = chance


def _branches(result: Outcome, chance: Chance) -> tuple[Chance, Chance]:
    """The chances of the code under a condition, and of the code under its ``else``."""
    if result is Outcome.EITHER:
        return (min(chance, Chance.MAYBE),) * 2
    return (
        chance if result is Outcome.TRUE else Chance.GUARDED,
        chance if result is Outcome.FALSE else Chance.GUARDED,
    )


@dataclass
class _Reader:
    """Goes through the statements of one module or function, in the order in which they run."""

    module: str
    is_package: bool
    found: ModuleUses
    into: Block
    scope: dict[str, str]
    in_function: bool = False
    owner: str = ""
    """The class whose body is being read, with a dot."""
    lazy_annotations: bool = False
    deferred: list[tuple[str, _Function]] = field(default_factory=list)

    def block(self, body: Iterable[ast.stmt], chance: Chance) -> None:
        for node in body:
            chance = min(chance, self._statement(node, chance))

    def _statement(self, node: ast.stmt, chance: Chance) -> Chance:
        """Gives the chance of what follows it."""
        if isinstance(node, ast.Assign):  # the commonest first
            self._expressions([node.value, *node.targets], chance)
            return chance
        if isinstance(node, ast.Expr):
            self._expressions([node.value], chance)
            return chance
        if isinstance(node, ast.If):
            return self._if(node, chance)
        if isinstance(node, ast.Try) or type(node).__name__ == "TryStar":
            return self._try(node, chance)  # type: ignore[arg-type]
        if isinstance(node, ast.Import | ast.ImportFrom):
            self._import(node, chance)
        elif isinstance(node, _Function):
            self._function(node, chance)
        elif isinstance(node, ast.ClassDef):
            self._class(node, chance)
        elif isinstance(node, ast.AnnAssign):
            self._expressions([node.value, node.target], chance)
            if not self.in_function:
                self._annotations([node.annotation], chance)
        elif isinstance(node, ast.With | ast.AsyncWith):
            self._expressions(node.items, chance)
            self.block(node.body, Chance.GUARDED if any(map(suppresses, node.items)) else chance)
        else:
            self._expressions(children(node), chance)
        return Chance.MAYBE if self.in_function and returns(node) else chance

    def _if(self, node: ast.If, chance: Chance) -> Chance:
        self._expressions([node.test], chance)
        for module in insisted_on(node):
            _note(self.into.imports, module, chance)
        result = outcome(node.test)
        taken, other = _branches(result, chance)
        if result is Outcome.GUARD and chance and (library := asks_only_for(node.test)):
            self._beside(library, node.body, chance)
        self.block(node.body, taken)
        self.block(node.orelse, other)
        live = {Outcome.TRUE: node.body, Outcome.FALSE: node.orelse}.get(result, [node])
        if not any(map(returns, live)):
            return chance
        return Chance.MAYBE if result is Outcome.EITHER else Chance.GUARDED

    def _beside(self, library: str, body: list[ast.stmt], chance: Chance) -> None:
        """``if is_transformers_available()`` guards against no name that transformers removed."""
        apart = replace(self, into=Block(), scope=dict(self.scope), deferred=[])
        apart.block(body, chance)
        for name, sure in apart.into.uses.items():
            if name.partition(".")[0] == library:
                _note(self.into.uses, name, sure)

    def _try(self, node: ast.Try, chance: Chance) -> Chance:
        guarded = any(map(recovers, node.handlers))
        self.into.recovers |= guarded
        inner = Chance.GUARDED if guarded else chance
        # As in diffusers: "try: if not is_flax_available(): raise …", with the imports in "else".
        for test in (each for each in node.body if isinstance(each, ast.If) and node.handlers):
            if isinstance(test.body[-1], ast.Raise):
                inner = _branches(outcome(test.test), inner)[1]
        self.block([*node.body, *node.orelse], inner)
        for handler in node.handlers:
            self.block(handler.body, Chance.GUARDED)
        self.block(node.finalbody, chance)
        if not returns(node):
            return chance
        return Chance.GUARDED if guarded else Chance.MAYBE

    def _import(self, node: ast.Import | ast.ImportFrom, chance: Chance) -> None:
        source = ""
        if isinstance(node, ast.ImportFrom):
            source = imported_from(node, self.module, is_package=self.is_package)
            self.lazy_annotations |= source == "__future__"
        for each in node.names:
            target = f"{source}.{each.name}".strip(".")
            _note(self.into.imports, target, chance)
            _note(self.into.uses, target.removesuffix(".*"), chance)
            name = each.asname or each.name.partition(".")[0]
            meaning = target if source or each.asname else name
            if chance is not Chance.GUARDED:
                self.scope[name] = meaning
            elif "." in meaning or self.scope.get(name, meaning) != meaning:
                self.scope[name] = ""  # the guard may have given it another meaning
            else:
                self.scope[name] = meaning

    def _function(self, node: _Function, chance: Chance) -> None:
        self._decorators(node, chance)
        self._expressions([*node.args.defaults, *node.args.kw_defaults], chance)
        if self.in_function:
            outer = self.scope
            self.scope = outer | {each.arg: "" for each in _arguments(node)}
            self.block(node.body, min(chance, Chance.MAYBE))
            self.scope = outer
        else:
            stated = (each.annotation for each in _arguments(node))
            self._annotations([*stated, node.returns], chance)
            if chance is not Chance.GUARDED:
                self.deferred.append((self.owner + node.name, node))
        self._define(node.name, chance)

    def _class(self, node: ast.ClassDef, chance: Chance) -> None:
        self._decorators(node, chance)
        self._expressions([*node.bases, *node.keywords], chance)
        outer = self.scope, self.owner
        self.scope, self.owner = dict(self.scope), f"{self.owner}{node.name}."
        self.block(node.body, chance)
        self.scope, self.owner = outer
        self._define(node.name, chance)

    def _define(self, name: str, chance: Chance) -> None:
        is_callable_by_name = chance is Chance.SURE and not (self.in_function or self.owner)
        self.scope[name] = f"{self.module}.{name}" if is_callable_by_name else ""

    def _decorators(self, node: _Function | ast.ClassDef, chance: Chance) -> None:
        self._expressions(node.decorator_list, chance)
        for name in filter(None, map(self._meaning, node.decorator_list)):
            _note(self.into.calls, name, chance)

    def _annotations(self, nodes: Iterable[ast.AST | None], chance: Chance) -> None:
        if not self.lazy_annotations:
            self._expressions(nodes, chance)

    def _meaning(self, node: ast.AST) -> str:
        """The absolute name that an expression such as ``np.float`` stands for, or ``""``."""
        rest = ""
        while isinstance(node, ast.Attribute):
            rest = f".{node.attr}{rest}"
            node = node.value
        start = self.scope.get(node.id) if isinstance(node, ast.Name) else ""
        return start + rest if start else ""

    def _expressions(self, nodes: Iterable[ast.AST | None], chance: Chance) -> None:
        for node in nodes:
            if isinstance(node, ast.Name):
                if not isinstance(node.ctx, ast.Load):
                    self.scope[node.id] = ""
            elif isinstance(node, ast.Attribute):
                self._attribute(node, chance)
            elif node is None or isinstance(node, ast.Constant):
                continue
            elif isinstance(node, ast.stmt):  # in a loop or a match
                self.block([node], min(chance, Chance.MAYBE))
            elif isinstance(node, ast.IfExp):
                taken, other = _branches(outcome(node.test), chance)
                self._expressions([node.test], chance)
                self._expressions([node.body], taken)
                self._expressions([node.orelse], other)
            elif isinstance(node, ast.BoolOp):
                rest = chance
                for value in node.values:
                    self._expressions([value], rest)
                    rest = _branches(outcome(value), rest)[isinstance(node.op, ast.Or)]
            elif type(node) in _WITH_A_SCOPE:
                outer, self.scope = self.scope, dict(self.scope)
                parts = [*getattr(node, "generators", ()), *children(node)]
                self._expressions(dict.fromkeys(parts), min(chance, Chance.MAYBE))
                self.scope = outer
            else:
                self._other(node, chance)
                self._expressions(children(node), chance)

    def _attribute(self, node: ast.Attribute, chance: Chance) -> None:
        name = self._meaning(node)
        if not name:
            if not isinstance(node.value, ast.Name):
                self._expressions([node.value], chance)
        elif isinstance(node.ctx, ast.Load):
            _note(self.into.uses, name, chance)
        else:
            self.found.patches.add(name)

    def _other(self, node: ast.AST, chance: Chance) -> None:
        if isinstance(node, ast.arg):
            self.scope[node.arg] = ""
        elif isinstance(node, ast.Subscript) and isinstance(node.ctx, ast.Store):
            if dotted(node.value) == ["sys", "modules"] and isinstance(node.slice, ast.Constant):
                self.found.patches.add(str(node.slice.value))
        elif isinstance(node, ast.Call):
            name, first = self._meaning(node.func), node.args[0] if node.args else None
            builtin = node.func.id if isinstance(node.func, ast.Name) else ""
            imports = name == "importlib.import_module" or builtin == "__import__"
            if imports and isinstance(first, ast.Constant) and str(first.value)[:1].isalpha():
                _note(self.into.imports, str(first.value), chance)
                _note(self.into.uses, str(first.value), chance)
            elif name:
                _note(self.into.calls, name, chance)
            elif len(node.args) > 1 and isinstance(node.args[1], ast.Constant):
                function, owner = dotted(node.func), self._meaning(node.args[0])
                names = self.found.patches if function == ["setattr"] else self.found.probed
                if owner and function in (["hasattr"], ["getattr"], ["setattr"]):
                    names.add(f"{owner}.{node.args[1].value!s}")
