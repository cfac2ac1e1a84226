"""Whether a condition or a ``try`` protects the code under it from a name that is missing."""

from __future__ import annotations

import ast
import enum
import re
from collections.abc import Iterator
from functools import lru_cache
from itertools import starmap

from gpupip.binaries.python_source import children, dotted, walk


class Outcome(enum.Enum):
    """What a condition comes to beside the newest releases of the libraries."""

    TRUE = enum.auto()
    FALSE = enum.auto()
    EITHER = enum.auto()
    """It depends on the program's input."""
    GUARD = enum.auto()
    """It asks what is installed, so that each branch runs only where it works."""


_VERSION = re.compile(r"version|major|minor|(?:^|_)ver(?:_|$)", re.IGNORECASE)
_PROBE = re.compile(
    r"(?i:version|avail|support|install|legacy|(?:^|_)(?:has|have)_|is_torch|torch_(?:is|ge|gt|le|lt))"
    r"|^(?:hasattr|getattr|callable|dir|find_spec|platform|environ|getenv|modules|__name__)$"
    r"|^_*[A-Z][A-Z\d_]+$"
)
# Such as _TORCH_GREATER_EQUAL_2_1 and is_torch_elastic_compatible().
_NEW_ENOUGH = re.compile(
    r"torch_(?:version_)?(?:is_)?(?:greater|gte?_|ge_|at_least|\w+_compatible$)", re.IGNORECASE
)
_RELEASE = re.compile(r"\d+\.\d+[\w.]*")
_ASKS_FOR_A_MODULE = re.compile(
    r"(?:\w+\.)*_*(?:"
    r"(?:is_)?(?!is_)(?P<called>[a-z]\w*?)_(?:available|installed)(?:\(\))?"
    r"|has_(?P<flag>\w+)(?:\(\))?"
    r"|(?:find_spec|\w*available|\w*installed)\('(?P<quoted>\w+)'\)"
    r")(?:(?P<absent> is None)| is not None)?",
    re.IGNORECASE,
)
_CATCHING = frozenset(
    ["BaseException", "Exception", "ImportError", "ModuleNotFoundError", "AttributeError"]
)
# Tuples, since a union in ``isinstance`` is built anew for each of millions of nodes.
_NAMES = (ast.Name, ast.Attribute)
_STAYING = (ast.expr, ast.Expr, ast.Assign, ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef)
_OPPOSITE = {Outcome.TRUE: Outcome.FALSE, Outcome.FALSE: Outcome.TRUE}


def _words(nodes: list[ast.AST]) -> list[str]:
    return [
        each.id if isinstance(each, ast.Name) else each.attr
        for each in nodes
        if isinstance(each, _NAMES)
    ]


def _constants(nodes: list[ast.AST]) -> list[str]:
    return [str(each.value) for each in nodes if isinstance(each, ast.Constant)]


@lru_cache(maxsize=16384)
def _is_probe(word: str) -> bool:
    return _PROBE.search(word) is not None


def outcome(test: ast.expr) -> Outcome:
    if isinstance(test, ast.UnaryOp) and isinstance(test.op, ast.Not):
        inner = outcome(test.operand)
        return _OPPOSITE.get(inner, inner)
    if isinstance(test, ast.BoolOp):
        parts = set(map(outcome, test.values))
        decisive = Outcome.FALSE if isinstance(test.op, ast.And) else Outcome.TRUE
        order = (decisive, Outcome.GUARD, Outcome.EITHER, _OPPOSITE[decisive])
        return next(each for each in order if each in parts)
    if isinstance(test, ast.Constant):
        return Outcome.TRUE if test.value else Outcome.FALSE
    nodes = walk(test)
    words = _words(nodes)
    if words[:1] == ["TYPE_CHECKING"]:
        return Outcome.FALSE
    asked = test.func if isinstance(test, ast.Call) else test
    if _NEW_ENOUGH.search("".join(dotted(asked)[-1:])):
        return Outcome.TRUE
    if isinstance(test, ast.Compare) and any(map(_VERSION.search, words)):
        return Outcome.GUARD if "sys" in words else _of_version(test)
    names_release = any(map(_RELEASE.fullmatch, _constants(nodes))) and "'" in ast.unparse(test)
    return Outcome.GUARD if names_release or any(map(_is_probe, words)) else Outcome.EITHER


def _of_version(test: ast.Compare) -> Outcome:
    """``version >= "2.1"`` holds for every release that is still to come."""
    operator, limit = test.ops[0], test.comparators[0]
    if len(test.ops) > 1 or isinstance(test.left, ast.Constant) or not _constants(walk(limit)):
        return Outcome.GUARD
    if any(map(_RELEASE.fullmatch, _constants(walk(test.left)))):
        return Outcome.GUARD
    if isinstance(operator, ast.Gt | ast.GtE):
        return Outcome.TRUE
    return Outcome.FALSE if isinstance(operator, ast.Lt | ast.LtE | ast.Is) else Outcome.GUARD


def conditions(test: ast.expr, *, holds: bool) -> Iterator[tuple[ast.expr, bool]]:
    """The parts of *test*, each with what it must come to for the whole to come to *holds*."""
    if isinstance(test, ast.UnaryOp) and isinstance(test.op, ast.Not):
        yield from conditions(test.operand, holds=not holds)
    elif isinstance(test, ast.BoolOp) and isinstance(test.op, ast.And) == holds:
        for value in test.values:
            yield from conditions(value, holds=holds)
    else:
        yield test, holds


def insisted_on(node: ast.If) -> Iterator[str]:
    """The modules without which it raises, as ``if not is_torch_available(): raise …`` does."""
    for branch, holds in ((node.body, False), (node.orelse, True)):
        if branch and isinstance(branch[-1], ast.Raise) and not any(map(returns, branch)):
            yield from filter(None, starmap(_present, conditions(node.test, holds=holds)))


def asks_only_for(test: ast.expr) -> str:
    """The module whose presence is all that *test* asks about, or ``""``."""
    (first, *others) = conditions(test, holds=True)
    return "" if others else _present(*first)


def _present(test: ast.expr, is_true: bool) -> str:
    """The module that is installed if *test* comes out so, or ``""``."""
    asked = _ASKS_FOR_A_MODULE.fullmatch(ast.unparse(test))
    if asked is None or is_true == bool(asked["absent"]):
        return ""
    return (asked["called"] or asked["flag"] or "").lower() or asked["quoted"]


def returns(node: ast.AST) -> bool:
    """Whether a statement may leave its function."""
    if isinstance(node, _STAYING):
        return False
    return isinstance(node, ast.Return) or any(map(returns, children(node)))


def recovers(handler: ast.ExceptHandler) -> bool:
    """Whether it lets the program go on without a module or a name."""
    caught = _words(walk(handler.type)) if handler.type else ["BaseException"]
    gives_up = isinstance(handler.body[-1], ast.Raise) and len(handler.body) < 3
    return not _CATCHING.isdisjoint(caught) and (returns(handler) or not gives_up)


def suppresses(item: ast.withitem) -> bool:
    """``contextlib.suppress``, or a package's own such as ``with optional_import():``."""
    call = item.context_expr
    name = ".".join(dotted(call.func if isinstance(call, ast.Call) else call))
    return re.search(r"suppress|import|optional|raises", name, re.IGNORECASE) is not None
