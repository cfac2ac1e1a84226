"""The versions of other packages that a module insists on when it is imported.

mmcv_maximum_version = "2.2.0"
mmcv_version = digit_version(mmcv.__version__)
assert mmcv_version < digit_version(mmcv_maximum_version)
"""

from __future__ import annotations

import ast
import re
from collections.abc import Iterator, Mapping

from gpupip.binaries.python_guards import conditions
from gpupip.binaries.python_source import dotted
from gpupip.requirement import parse_version

_OPERATORS: Mapping[type, str] = {ast.Lt: "<", ast.LtE: "<=", ast.Gt: ">", ast.GtE: ">="}
_SWAPPED = {"<": ">", "<=": ">=", ">": "<", ">=": "<="}
_NEGATED = {"<": ">=", "<=": ">", ">": "<=", ">=": "<"}
_RELEASE = re.compile(r"\d+\.\d[\w.]*")


def read_checks(tree: ast.Module, bindings: Mapping[str, str]) -> Iterator[str]:
    """Each as a module and a bound, such as ``mmcv<2.2.0``. Only unconditional ones count."""
    values = {  # a release, or the module whose release it is
        name: meaning.partition(".")[0]
        for name, meaning in bindings.items()
        if meaning.endswith(".__version__")
    }

    def value(node: ast.AST) -> str:
        if isinstance(node, ast.Constant):
            is_release = isinstance(node.value, str) and _RELEASE.fullmatch(node.value)
            return str(node.value) if is_release else ""
        if isinstance(node, ast.Name):
            return values.get(node.id, "")
        if isinstance(node, ast.Call) and len(node.args) == 1:  # such as Version(…)
            return value(node.args[0])
        parts = dotted(node)
        return bindings.get(parts[0], "") if parts[1:] == ["__version__"] else ""

    for node in tree.body:
        comparisons: list[tuple[ast.expr, str, ast.expr]] = []
        if isinstance(node, ast.Assign) and isinstance(node.targets[0], ast.Name):
            values[node.targets[0].id] = value(node.value)
        elif isinstance(node, ast.Assert):
            comparisons += _required(node.test, holds=True)
        elif isinstance(node, ast.If) and isinstance(node.body[0], ast.Raise):
            comparisons += _required(node.test, holds=False)
        for left, operator, right in comparisons:
            for one, sign, other in ((left, operator, right), (right, _SWAPPED[operator], left)):
                is_text = isinstance(other, ast.Constant)  # as text, "2.10" is less than "2.4"
                if value(one).isidentifier() and parse_version(value(other)) and not is_text:
                    yield f"{value(one)}{sign}{value(other)}"


def _required(test: ast.expr, *, holds: bool) -> Iterator[tuple[ast.expr, str, ast.expr]]:
    """The comparisons that must each be true, if *test* is to come out as *holds* says."""
    for part, is_true in conditions(test, holds=holds):
        if isinstance(part, ast.Compare) and (is_true or len(part.ops) == 1):
            sides = [part.left, *part.comparators]
            for left, kind, right in zip(sides, part.ops, sides[1:], strict=False):
                if operator := _OPERATORS.get(type(kind)):
                    yield left, operator if is_true else _NEGATED[operator], right
