"""After an install, what was asked for is imported, and what fails is mended or reported."""

import os
from pathlib import Path

import pytest

from gpupip.doctor.imports import try_imports
from gpupip.tracebacks import root_cause
from tests.support import stack
from tests.support.cli import run
from tests.support.wheels import wheel
from tests.support.world import H100

HIDDEN = "import importlib\n"
"""Imports by a computed name, which no reading of the source can foresee."""


def app(code, *, requires=()):
    return wheel("app", files={"app/__init__.py": code}, requires=["torch", *requires])


def lib(version, code):
    return wheel("lib", version, files={"lib/__init__.py": code})


@pytest.fixture
def install(gpupip, world, make_venv, uv):
    venv = make_venv(None)

    def install(*words):
        return gpupip("install", *words, *H100, "--python", venv.root)

    install.python = lambda code: run(venv.python, "-c", code)
    return install


@pytest.fixture
def dated(world):
    def add(**by_day):
        for day, dist in by_day.items():
            world.index.add(dist, uploaded=f"{day[1:]}-06-01T00:00:00Z")

    return add


def test_it_runs_offline_in_a_home_and_a_folder_of_its_own(install, world, tmp_path):
    seen = tmp_path / "seen"
    code = "import os, pathlib\npathlib.Path('litter').touch()\n"
    code += (
        f"open({str(seen)!r}, 'w').write(os.environ['HF_HUB_OFFLINE'] + os.path.expanduser('~'))"
    )
    world.index.add(app(code))
    assert "imported: app" in install("app").ok().stderr
    offline, home = seen.read_text()[0], seen.read_text()[1:]
    assert offline == "1" and home != os.path.expanduser("~") and not Path(home).exists()
    assert not Path("litter").exists()


@pytest.mark.slow
def test_the_same_wheels_are_not_imported_again_in_a_second_environment(
    gpupip, world, make_venv, uv, tmp_path
):
    seen = tmp_path / "seen"
    world.index.add(app(f"open({str(seen)!r}, 'a').write('x')"))

    def imports(venv):
        assert "imported: app" in gpupip("install", "app", *H100, "--python", venv.root).ok().stderr
        return len(seen.read_text())

    first = make_venv(None)
    assert (imports(first), imports(make_venv(None))) == (1, 1)
    assert imports(make_venv(None).unpack(lib("1", ""))) == 2
    assert imports(first) == 3  # its files may have changed since


def test_a_missing_module_is_added_from_the_package_s_own_extra(install, world):
    code = HIDDEN + "importlib.import_module('l' + 'ib')"
    world.index.add(app(code, requires=["lib<2; extra == 'all'"]), lib("1", ""), lib("2", ""))
    result = install("app", "--json").ok()
    assert result.json["imported"] and result.packages["app"]
    assert {each["name"]: each["version"] for each in result.json["install"]}["lib"] == "1"


@pytest.mark.slow
@pytest.mark.parametrize(
    ("advice", "code"),
    [
        ("Reading audio needs more. Run: pip install app[audio]", 0),
        ("This requires the Lib library.", 0),
        ("Run: pip install other", 1),
    ],
)
def test_an_error_s_own_advice_is_taken_if_an_extra_has_it(install, world, advice, code):
    check = "import importlib.util\nif not importlib.util.find_spec('l' + 'ib'):\n"
    check += f"    raise ImportError({advice!r})\ndef f(): pass"
    world.index.add(app(check, requires=["lib; extra == 'audio'"]), lib("1", ""), wheel("other"))
    result = install("app")
    assert result.code == code and "other-1" not in result.stderr


@pytest.mark.slow
def test_an_import_that_does_not_end_is_unknown(install, world, monkeypatch):
    monkeypatch.setitem(try_imports.__kwdefaults__, "timeout", 0.3)
    world.index.add(app("import time\ntime.sleep(60)"))
    result = install("app", "--json")
    assert (result.code, result.json["verdict"]) == (3, "unknown")
    assert install("app", "--allow=import-unproved").code == 0


def test_a_library_of_another_maker_s_devices_is_a_failure(install, world):
    error = "ImportError('libhccl.so: cannot open shared object file')"
    world.index.add(app(f"def load(): raise {error}\nload()"))
    result = install("app")
    assert result.code == 1 and "app is for Huawei's Ascend chips, not H100" in result.stderr


def test_a_project_is_never_guessed_from_a_module(install, world):
    world.index.add(app("import lib"), lib("1", ""))
    result = install("app")
    assert result.code == 1 and "No module named 'lib'" in result.stderr
    assert "to undo this" in result.stderr and install.python("import lib").code
    assert install("app").code == 1
    assert install("app", "--no-verify").code == 0


@pytest.mark.parametrize("use", ["from lib import old", "import lib; lib.call(old=1)"])
def test_a_provider_goes_back_to_the_package_s_time(install, dated, use):
    dated(y2022=lib("1.0", "old = 1\ndef call(old): pass"), y2023=app(use, requires=["lib"]))
    dated(
        y2024=lib("2.0", "def call(**k): raise TypeError('no')"),
        y2025=lib("3.0", "def call(**k): 1/0"),
    )
    result = install("app", "--json").ok()
    [change] = (each for each in result.json["install"] if each["name"] == "lib")
    assert change == {"name": "lib", "version": "1.0", "replaces": None}
    assert "lib 1.0, because 'import app' fails" in result.stdout
    assert len(result.json["undo"]) == 1 and " lib" in result.json["undo"][0]
    install.python("import app").ok()


@pytest.mark.slow
def test_a_broken_release_gives_way_to_the_series_before(install, world):
    """As transformers 5.0.0 does beside torch 2.2, which the later ones do not take."""
    for version, code, floor in (("1.0", "", 2), ("2.0", "Undefined", 2), ("3.0", "", 9)):
        requires = ["torch", f"torch>={floor}; extra == 'torch'"]
        files = {"app/__init__.py": f"import torch\n{code}\n"}
        world.index.add(wheel("app", version, files=files, requires=requires))
    assert "app-1.0" in install("app").ok().stderr


@pytest.mark.slow
def test_what_was_held_back_in_vain_comes_forward_again(install, dated):
    def release(version, code):
        return wheel("app", version, files={"app/__init__.py": code}, requires=["torch", "lib"])

    dated(y2021=release("1.0", ""), y2022=lib("1.0", ""), y2023=release("2.0", "1 / 0"))
    dated(y2024=lib("2.0", ""))
    result = install("app", "--json").ok()
    installed = {each["name"]: each["version"] for each in result.json["install"]}
    assert (installed["app"], installed["lib"]) == ("1.0", "2.0")


@pytest.mark.slow
def test_a_mend_keeps_to_the_requirements_of_what_was_added(install, world):
    code = "import helper, lib\nlib.check()"
    world.index.add(app(code, requires=["lib", "helper; extra == 'all'"]))
    world.index.add(lib("1", "def check(): 1 / 0"), lib("2", "def check(): pass"))
    world.index.add(
        wheel("helper", "1", requires=["lib>=2"]), wheel("helper", "2", requires=["lib<2"])
    )
    result = install("app", "--json").ok()
    installed = {each["name"]: each["version"] for each in result.json["install"]}
    assert (installed["helper"], installed["lib"]) == ("1", "2")


@pytest.mark.slow
def test_a_pin_that_forbids_the_mending_is_obeyed(install, dated):
    dated(y2022=lib("1.0", "old = 1"), y2023=app("from lib import old"), y2024=lib("2.0", ""))
    result = install("app", "lib==2.0")
    assert result.code == 1 and "cannot import name 'old' from 'lib'" in result.stderr


@pytest.mark.parametrize(
    ("error", "advice"),
    [
        ("ImportError('libGL.so.1: cannot open shared object file')", "apt-get install libgl1"),
        ("OSError('libcuda.so.1: cannot open shared object file')", "NVIDIA's driver"),
        ("OSError('libodd.so.3: cannot open shared object file')", "package that has libodd.so.3"),
        ("RuntimeError('No CUDA GPUs are available')", "it needs a GPU"),
        ("KeyError('DISPLAY')", "xvfb-run"),
    ],
)
def test_what_the_system_lacks_is_a_warning(install, world, error, advice):
    world.index.add(app(f"def load(): raise {error}\nload()"))
    said = install("app").ok().stderr
    assert advice in said and "imported:" not in said


@pytest.mark.parametrize(
    "code",
    ["import ctypes; ctypes.CDLL('libcublas.so.99')", "import os; os.abort()"],
)
def test_a_library_of_a_wheel_or_a_crash_is_a_failure(install, world, code):
    world.index.add(app(code))
    assert install("app", "--json").json["verdict"] == "fails"


@pytest.mark.parametrize(("broken", "code"), [("app", 1), ("app-extra", 0)])
def test_only_the_main_script_has_to_start(install, world, broken, code):
    scripts = "app = app.app:main\napp-extra = app.app_extra:main"
    files = {"app": "", "app_extra": "", broken.replace("-", "_"): "import absent"}
    files = {f"app/{name}.py": text for name, text in {**files, "__init__": ""}.items()}
    files["app-1.0.dist-info/entry_points.txt"] = f"[console_scripts]\n{scripts}\n"
    world.index.add(wheel("app", files=files, requires=["torch"]))
    result = install("app")
    assert result.code == code and "No module named 'absent'" in result.stderr


@pytest.mark.slow
@pytest.mark.parametrize("available", [True, False])
def test_a_script_that_needs_an_extra_gets_it_at_once_or_is_a_warning(install, world, available):
    names = [f"lib{number}" for number in range(6)]
    files = {"app/__init__.py": "import torch", "app/cli.py": f"import {', '.join(names)}"}
    files["app-1.0.dist-info/entry_points.txt"] = "[console_scripts]\napp = app.cli:main\n"
    world.index.add(
        wheel("app", files=files, requires=["torch", *(f"{n}; extra == 'cli'" for n in names)])
    )
    world.index.add(
        *(wheel(name, requires=["base"]) for name in names), *[wheel("base")] * available
    )
    assert install("app").ok().stderr.count("mending that") == available
    assert install.python("import app.cli").code == (not available)


@pytest.mark.slow
def test_an_old_triton_gets_the_setuptools_that_it_imports(install, world):
    files = {"triton/__init__.py": "import setuptools"}
    world.index.add(wheel("triton", "3.1.0.1", files=files), wheel("setuptools", "80.0"))
    world.index.add(stack.torch("2.5.2", "cu124", requires=["triton==3.1.0.1"]))
    assert "imported: torch\n" in install("torch==2.5.2").ok().stderr
    install.python("import triton").ok()


def test_the_part_that_an_extra_names_is_imported(install, world):
    files = {f"app/{name}/__init__.py": "def f(): pass" for name in ("parts", "parts/tts")}
    files |= {"app/__init__.py": "", "app/parts/asr/__init__.py": "raise ValueError('no')"}
    extras = [f"filelock; extra == '{name}'" for name in ("asr", "tts")]
    world.index.add(wheel("app", files=files, requires=["torch", *extras]))
    install("app[tts]").ok()
    result = install("app[asr]")
    assert result.code == 1 and "'import app.parts.asr' fails" in result.stderr


def test_a_request_without_a_gpu_package_is_not_imported(gpupip, index, make_venv, uv):
    index.add(lib("1", "raise SystemError"))
    gpupip("install", "lib", *H100, "--python", make_venv(None).root).ok()


def test_the_cause_is_found_behind_a_lazy_module_s_wrapper():
    cause = root_cause(
        'Traceback (most recent call last):\n  File "/s/a/x.py", line 1, in <module>\n'
        "    from b import old\nImportError: cannot import name 'old' from 'b' (/s/b.py)\n\n"
        "The above exception was the direct cause of the following exception:\n\n"
        'Traceback (most recent call last):\n  File "/s/c.py", line 9, in __getattr__\n'
        "    raise RuntimeError(\nRuntimeError: Failed to import a.x because of:\n"
        "cannot import name 'old' from 'b' (/s/b.py)\n"
    )
    assert (cause.missing, cause.frames[-1].path) == ("b.old", "/s/a/x.py")
