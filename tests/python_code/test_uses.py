"""Reading a package's source. Python's own import of it is the oracle for what is certain."""

import importlib
import sys
import types

import pytest

from gpupip.binaries.archive import Folder
from gpupip.binaries.python_package import LARGE_PACKAGE, read_python
from gpupip.binaries.sdist import Sdist
from gpupip.compat_matrix.python_code import Reach, decode_python, encode_python
from tests.support.wheels import sdist

GONE = "torch.jit.script"
IMPORT, SCRIPT, MODULE, LATER = Reach.IMPORT, Reach.SCRIPT, Reach.MODULE, Reach.LATER
USE = "import torch\ntorch.jit.script\n"
SCAN = """
import importlib, os
names = [each[:-3] for each in os.listdir(os.path.dirname(__file__)) if each.endswith("_arch.py")]
[importlib.import_module(f"app.{name}") for name in names]
"""
WALK = """
import importlib, pkgutil
def load(path):
    for module in pkgutil.iter_modules(path, "app."):
        if module.name != "app.extra":
            importlib.import_module(module.name)
load(__path__)
"""


def is_removed(name):
    return f"{name}.".startswith(f"{GONE}.")


@pytest.fixture
def read(tmp_path):
    def run(files, name="app"):
        files = {"app/__init__.py": files} if isinstance(files, str) else files
        for path, text in files.items():
            (tmp_path / path).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / path).write_bytes(text.encode())
        reading = read_python(Folder(tmp_path, files), name, is_removed)
        assert decode_python(encode_python(reading)) == reading
        return reading

    return run


@pytest.fixture
def imports(tmp_path, monkeypatch):
    """Whether the package that was read imports beside a torch without that name."""

    def run():
        torch, jit = types.ModuleType("torch"), types.ModuleType("torch.jit")
        torch.jit, torch.__version__, torch.__path__ = jit, (2, 16), []
        monkeypatch.setitem(sys.modules, "torch", torch)
        monkeypatch.setitem(sys.modules, "torch.jit", jit)
        monkeypatch.syspath_prepend(tmp_path)
        try:
            importlib.import_module("app")
        except (ImportError, AttributeError):
            return False
        finally:
            for name in [name for name in sys.modules if name.partition(".")[0] == "app"]:
                del sys.modules[name]
        return True

    return run


def reach_of(reading):
    return max((use.reach for use in reading.uses if is_removed(use.name)), default=None)


SOURCES = [
    (IMPORT, USE),
    (IMPORT, "\ufeffimport torch\r\ntorch.jit.script\r\n"),
    (IMPORT, "from torch.jit import script"),
    (IMPORT, "from torch import jit as j\n@j.script\ndef f(): pass"),
    (IMPORT, "import torch\nclass A:\n  f = torch.jit.script.attribute"),
    (IMPORT, "import torch\ndef f(x=torch.jit.script): pass"),
    (IMPORT, "import torch\ndef f():\n  torch.jit.script\nf()"),
    (IMPORT, "import torch\nclass A:\n  def __init__(self): torch.jit.script\nA()"),
    (IMPORT, "import torch\ndef d(f): return torch.jit.script(f)\n@d\ndef f(): pass"),
    (IMPORT, "import torch\nif torch.__version__ >= (2, 1):\n  torch.jit.script"),
    (IMPORT, "try:\n  from torch.jit import script\nexcept ImportError:\n  raise"),
    (IMPORT, "try:\n  import torch\nexcept ImportError:\n  pass\ntorch.jit.script"),
    (IMPORT, {"app/__init__.py": "from . import a", "app/a.py": USE}),
    (IMPORT, {"app/__init__.py": "import app.a.b", "app/a/__init__.py": USE, "app/a/b.py": ""}),
    (
        IMPORT,
        {
            "app/__init__.py": "from .a import check\ncheck()",
            "app/a/__init__.py": "from ..b import check",
            "app/b.py": "def check():\n  import torch\n  torch.jit.script",
        },
    ),
    (IMPORT, "import torch\nTORCH_GREATER_2 = 1\nif TORCH_GREATER_2:\n  torch.jit.script"),
    (IMPORT, "HAS_TORCH = True\nif HAS_TORCH:\n  from torch.jit import script"),
    (None, "HAS_FLAX = False\nif HAS_FLAX:\n  from torch.jit import script"),
    (IMPORT, {"app/__init__.py": WALK, "app/nets/__init__.py": USE}),
    (IMPORT, {"app/__init__.py": SCAN, "app/a_arch.py": USE}),
    (IMPORT, "__import__('torch.jit.script')"),
    (MODULE, {"app/__init__.py": SCAN, "app/a_tool.py": USE}),
    (MODULE, {"app/__init__.py": WALK, "app/extra/__init__.py": USE}),
    (LATER, "import torch\ndef load():\n  return torch.jit.script"),
    (LATER, "import torch\nf = lambda: torch.jit.script"),
    (LATER, "import torch\nfast = False\nif fast:\n  torch.jit.script"),
    (LATER, "import torch\ndef f(x):\n  if x: return\n  torch.jit.script\nf(1)"),
    (
        MODULE,
        {"app/__init__.py": "", "app/export.py": "from torch import (\n  jit,\n)\njit.script"},
    ),
    (None, "import torch\ntry:\n  torch.jit.script\nexcept AttributeError:\n  pass"),
    (None, "try:\n  from torch.jit import script\nexcept ImportError:\n  script = id\nscript(1)"),
    (None, "import torch\nif hasattr(torch.jit, 'script'):\n  torch.jit.script"),
    (None, "import torch\nf = torch.jit.script if torch.__version__ < (2, 16) else id"),
    (None, "import torch\nOLD_TORCH = False\nOLD_TORCH and torch.jit.script"),
    (
        None,
        "import torch\ndef f():\n  if torch.__version__ > (2,): return\n  torch.jit.script\nf()",
    ),
    (None, "import torch, contextlib\nwith contextlib.suppress(Exception):\n  torch.jit.script"),
    (None, "import typing\nif typing.TYPE_CHECKING:\n  from torch.jit import script"),
    (None, "from __future__ import annotations\nimport torch\ndef f(x: torch.jit.script): pass"),
    (None, "import torch\nif __name__ == '__main__':\n  torch.jit.script"),
    (None, "import torch\ntorch.jit.script = id\ntorch.jit.script(1)"),
    (None, "import torch\ndef f(torch): torch.jit.script"),
    (None, "import torch\n# torch.jit.script\n'torch.jit.script'"),
    (None, "import torch\ndef old(): torch.jit.script\nif torch.__version__ < (2,): old()"),
    (None, {"app/__init__.py": "try:\n  from . import a\nexcept Exception: pass", "app/a.py": USE}),
    (None, {"app/__init__.py": "", "app/tests/a.py": USE, "examples/a.py": USE}),
]


@pytest.mark.parametrize(("reach", "files"), SOURCES)
def test_a_use_is_certain_just_when_the_import_fails(read, imports, reach, files):
    assert reach_of(read(files)) is reach
    assert imports() == (reach is not IMPORT)


def test_a_console_script_reaches_modules_of_its_own(read):
    points = "[console_scripts]\napp = app.cli:main\nplot = app.plot:main [plot]\n"
    files = {"app/__init__.py": "", "app/cli.py": USE, "app/plot.py": "import matplotlib"}
    reading = read({**files, "app-1.dist-info/entry_points.txt": points})
    assert reach_of(reading) is SCRIPT
    assert [use[:2] for use in reading.imports] == [("torch", SCRIPT)]


def test_the_import_of_a_namespace_package_is_the_one_that_its_name_says(read):
    files = {"ns/audio/__init__.py": USE, "ns/other/__init__.py": "import numpy"}
    assert [use.name for use in read(files, "ns-audio").imports] == ["torch"]


def test_in_a_large_package_only_what_many_modules_import_counts(read):
    models = {f"app/model{number}.py": "from .base import A" for number in range(LARGE_PACKAGE)}
    assert reach_of(read({**models, "app/base.py": "", "app/corner.py": USE})) is MODULE
    models |= {f"app/{name}.py": "" for name in "abc"} | {"app/__init__.py": "from . import a,b,c"}
    assert reach_of(read({**models, "app/base.py": "", "app/corner.py": USE})) is None
    core = read({**models, "app/base.py": "from . import corner", "app/corner.py": USE})
    assert reach_of(core) is SCRIPT and not core.imports
    few = {f"app/model{number}.py": "" for number in range(20, LARGE_PACKAGE)}
    assert reach_of(read({**models, **few, "app/base.py": USE})) is LATER


@pytest.mark.parametrize("text", ["def (", "\0", "(" * 5000, "x = " + "a+" * 3000 + "a"])
def test_a_module_that_cannot_be_parsed_hides_no_other(read, text):
    files = {"app/__init__.py": "from . import a, b", "app/a.py": text, "app/b.py": USE}
    assert reach_of(read(files)) is IMPORT


@pytest.mark.parametrize(
    ("text", "checks"),
    [
        (
            "import mmcv\nlow, x = 1, 2\nlow = '2.0.0rc4'\nhigh = '2.2.0'\n"
            "v = digits(mmcv.__version__)\nassert v >= digits(low) and v < digits(high), 'no'",
            ["mmcv<2.2.0", "mmcv>=2.0.0rc4"],
        ),
        ("import torch\nif V(torch.__version__) < V('2.4'):\n  raise ImportError", ["torch>=2.4"]),
        ("import a\nassert V('1.0') <= V(a.__version__) <= V('1.5')", ["a<=1.5", "a>=1.0"]),
        ("import a\nif fast and V(a.__version__) < V('2.4'):\n  raise ImportError", []),
        ("import a\nif V(a.__version__) < V('2.4'):\n  warn()", []),
    ],
)
def test_a_check_of_a_version_at_import_is_a_bound(read, text, checks):
    assert [use.name for use in read(text).checks] == checks


def read_sdist(tmp_path, sources):
    return read_python(Sdist(sdist("app", sources=sources).write(tmp_path)), "app", is_removed)


def test_an_sdist_is_read_as_its_wheel_would_be(tmp_path):
    reading = read_sdist(tmp_path, {"src/app/__init__.py": USE, "setup.py": "import numpy"})
    assert reach_of(reading) is IMPORT
    assert [use.name for use in reading.imports] == ["torch"]


@pytest.mark.parametrize(
    ("setup", "needed"), [("sys.path.append(VENDOR)", ["rich"]), ("", ["rich", "six"])]
)
def test_a_bundled_module_is_its_own_once_that_folder_is_on_the_path(read, setup, needed):
    source = f"import sys\n{setup}\nimport six, rich\n"
    reading = read({"app/__init__.py": source, "app/_vendor/six.py": ""})
    assert [use.name for use in reading.imports] == needed


@pytest.mark.parametrize(
    ("test", "needed"),
    [
        (
            "not is_torch_available() or not utils.is_torchaudio_available()",
            ["torch", "torchaudio"],
        ),
        ("importlib.util.find_spec('torch') is None", ["torch"]),
        ("not (HAS_TORCH and _TRITON_AVAILABLE)", ["torch", "triton"]),
        ("not is_package_available('PIL')", ["PIL"]),
        ("not is_torch_available() and not is_flax_available()", []),
        ("is_torch_available()", []),
        ("fast and not is_torch_available()", []),
        ("not torch.cuda.is_available()", []),
    ],
)
def test_a_module_whose_absence_raises_is_imported(read, test, needed):
    for text in (f"if {test}:\n  raise ImportError", f"if not ({test}): pass\nelse: raise E"):
        assert [use.name for use in read(text).imports] == needed
    assert not read(f"try:\n  if {test}:\n    raise Absent\nexcept Absent: pass").imports


@pytest.mark.parametrize(
    ("users", "count", "others", "needed"),
    [("app", 5, 4, True), ("app", 5, 5, False), ("app", 4, 0, False), ("app/engine", 20, 2, False)],
)
def test_behind_an_empty_init_what_most_parts_import_is_needed(read, users, count, others, needed):
    files = {f"{users}/model{n}.py": "from torch import nn" for n in range(count)}
    files |= {f"app/tool{n}.py": "import os\nif fast:\n  import torch" for n in range(others)}
    reading = read({"app/__init__.py": "", **files})
    assert [use[:2] for use in reading.imports] == [("torch", SCRIPT)] * needed


@pytest.mark.parametrize(("cu_files", "compiles"), [(1, False), (3, True)])
def test_one_kernel_among_many_modules_is_not_the_package_s_job(read, cu_files, compiles):
    files = {f"app/part{number}.py": "" for number in range(25)}
    files |= {f"app/{number}.cu": "" for number in range(cu_files)}
    files["app/__init__.py"] = "cpp_extension.load('ops', ['0.cu'])"
    assert read(files).compiles == compiles
