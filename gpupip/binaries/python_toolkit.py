"""What a package's Python source asks of the CUDA toolkit, as far as reading it can tell."""

from __future__ import annotations

import ast
import re
from collections.abc import Iterator, Sequence
from dataclasses import replace

from gpupip.binaries.python_guards import suppresses
from gpupip.binaries.python_source import children, dotted, parse, strings_in
from gpupip.compat_matrix.linkage import is_main_library
from gpupip.compat_matrix.python_code import PythonReading

_PATHFINDER = re.compile(r"""load_nvidia_dynamic_lib\(\s*["'](\w{1,20})["']""")
_LOADS = re.compile(r"CDLL\(|LoadLibrary\(|add_dll_directory\(")
_OPENERS = ("CDLL", "WinDLL", "LoadLibrary")
_OPENS_CUDA = re.compile(r"""(?:DLL|LoadLibrary)\(\s*["'](?:lib)?(?:cu|nvrtc)""")
_NVIDIA_WHEELS = re.compile(r"""["']nvidia["'./]|import nvidia\b|from nvidia\b""")
_COMPILES = re.compile(r"\b(?:load|load_inline|_jit_compile)\(")
_CUDA_SOURCE = re.compile(r"""\.cu["']|cuda_sources""")
_MOST_MODULES = 150  # in a larger package, a kernel or a library serves one of many features
_MODULES_FOR_A_CU_FILE = 10  # nerfacc has 4 for each; easyocr, which compiles one option, has 21


def with_toolkit_uses(reading: PythonReading, texts: Sequence[str], cu_files: int) -> PythonReading:
    few = texts if len(texts) <= _MOST_MODULES else ()
    is_main_job = len(texts) <= _MODULES_FOR_A_CU_FILE * max(1, cu_files)
    builders = (text for text in few if is_main_job and "cpp_extension" in text)
    trees = filter(None, map(parse, filter(_OPENS_CUDA.search, few)))
    loaders = (text for text in texts if "nvidia" in text and _LOADS.search(text))
    return replace(
        reading,
        opens=tuple(sorted({name for text in texts for name in _PATHFINDER.findall(text)})),
        loads=tuple(sorted({name for tree in trees for name in _loaded(tree)})),
        preloads=any(map(_NVIDIA_WHEELS.search, loaders)),
        compiles=any(_COMPILES.search(text) and _CUDA_SOURCE.search(text) for text in builders),
    )


def _loaded(tree: ast.AST) -> Iterator[str]:
    """The CUDA libraries in literal ctypes calls, but for those whose failure is put up with."""
    nodes = [tree]
    for node in nodes:
        if isinstance(node, ast.Call) and "".join(dotted(node.func)[-1:]) in _OPENERS:
            literals = (e for e in node.args[:1] if isinstance(e, ast.Constant))
            yield from filter(is_main_library, (name for e in literals for name in strings_in(e)))
        if not _tolerates_failure(node):
            nodes += children(node)


def _tolerates_failure(node: ast.AST) -> bool:
    if isinstance(node, ast.Try):
        return not all(isinstance(handler.body[-1], ast.Raise) for handler in node.handlers)
    return isinstance(node, ast.With) and any(map(suppresses, node.items))
