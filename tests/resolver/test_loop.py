"""The loop: a finding moves the package at fault or its provider, and every hint can be typed."""

import random
import shlex
import sys

import pytest

from tests.support import seeds, stack
from tests.support.wheels import wheel
from tests.support.world import GTX_1080, H100, RTX_5090


def versions(result):
    return {name: each["version"].partition("+")[0] for name, each in result.ok().packages.items()}


def app(version, code, *requires, name="app"):
    files = {f"{name}/__init__.py": f"import torch\n{code}\n"}
    return wheel(name, version, files=files, requires=requires or ["torch"])


AT_IMPORT = "script = torch.jit.script"
IN_A_FUNCTION = "def export():\n    return torch.jit.script"


def test_a_removed_name_holds_torch_back_and_says_why(resolve, world):
    world.index.add(stack.torch("2.15.0", "cu130"), app("1.0", ""), app("2.0", AT_IMPORT))
    result = resolve("app", *H100)
    assert versions(result).items() >= {"torch": "2.15.0", "app": "2.0"}.items()
    assert "torch 2.15.0, because app 2.0 uses torch.jit.script, which 2.16" in result.stdout


def test_a_pin_on_the_provider_is_refused_with_a_way_out(resolve, world, gpupip):
    world.index.add(stack.torch("2.15.0", "cu130"), app("1.0", ""), app("2.0", AT_IMPORT))
    result = resolve("app", "torch==2.16.0", *H100)
    assert result.code == 1 and result.json["findings"][0]["code"] == "python-api"
    command = shlex.split(result.json["hints"][0]["command"])
    assert versions(gpupip(*command[1:]))["torch"] == "2.15.0"


@pytest.mark.parametrize(("others", "torch"), [("!=2.14.*", "2.15.0"), (">=2.16", "2.16.0")])
def test_a_probable_use_is_met_where_that_is_cheap_and_never_refused(resolve, world, others, torch):
    world.index.add(stack.torch("2.15.0", "cu130"), app("1.0", IN_A_FUNCTION))
    assert versions(resolve("app", f"torch{others}", *H100))["torch"] == torch


@pytest.mark.parametrize(("code", "torch"), [(AT_IMPORT, "2.15.0"), (IN_A_FUNCTION, "2.16.0")])
def test_behind_an_empty_init_a_part_that_cannot_be_imported_counts(resolve, world, code, torch):
    files = {f"app/part{number}.py": "" for number in range(40)}
    files |= {"app/__init__.py": "", "app/asr.py": f"import torch\n{code}\n"}
    world.index.add(stack.torch("2.15.0", "cu130"), wheel("app", files=files, requires=["torch"]))
    assert versions(resolve("app", *H100))["torch"] == torch


def test_a_probable_use_costs_torch_two_minor_releases_at_most(resolve, world):
    world.index.add(app("1.0", IN_A_FUNCTION))
    result = resolve("app", "torch!=2.15.*,!=2.14.*", *H100)
    assert versions(result)["torch"] == "2.16.0" and "python-api" in result.codes


def test_a_package_goes_back_to_the_newest_release_that_takes_the_pinned_provider(resolve, world):
    for minor in range(20):
        floor = "2.0" if minor <= 6 else "2.9"
        world.index.add(app(f"1.{minor}", "", "torch", f"torch>={floor}; extra == 'torch'"))
    assert versions(resolve("app", "torch==2.5.1", *H100))["app"] == "1.6"


def test_a_package_that_imports_torch_without_requiring_it_gets_one(resolve, world):
    world.index.add(wheel("quiet", files={"quiet/__init__.py": "import torch\ndef f(): pass"}))
    assert (
        versions(resolve("quiet", *GTX_1080))["torch"]
        == versions(resolve("torch", *GTX_1080))["torch"]
    )


@pytest.mark.parametrize(("requires", "added"), [([], True), (["engine"], False)])
def test_an_import_that_may_never_run_brings_no_framework(gpupip, world, venv, requires, added):
    files = {"app/__init__.py": "import torch\n", "app/cli.py": "import backend\n"}
    files["app-1.0.dist-info/entry_points.txt"] = "[console_scripts]\napp = app.cli:main\n"
    world.index.add(wheel("app", files=files, requires=["torch", "backend; extra == 'all'"]))
    world.index.add(wheel("backend", requires=requires), wheel("engine"))
    result = gpupip("install", "app", *H100, "--python", venv.root, "--dry-run", "--json").ok()
    assert ("backend" in {each["name"] for each in result.json["install"]}) == added


def test_what_is_imported_only_if_it_is_available_is_not_added(gpupip, world, venv):
    code = "try:\n    if not is_backend_available():\n        raise Absent()\n"
    code += "except Absent:\n    pass\nelse:\n    import backend"
    world.index.add(app("1.0", code, "torch", "backend; extra == 'all'"), wheel("backend"))
    result = gpupip("install", "app", *H100, "--python", venv.root, "--dry-run", "--json").ok()
    assert "backend" not in {each["name"] for each in result.json["install"]}


def test_a_hint_keeps_the_value_of_an_option_that_is_also_a_requirement(resolve, world):
    result = resolve("torch", "triton", "--only-binary", "triton", *GTX_1080)
    commands = [shlex.split(each["command"] or "") for each in result.json["hints"]]
    [words] = (each for each in commands if each.count("triton") == 1)
    assert words[words.index("--only-binary") + 1] == "triton"


@pytest.mark.parametrize("seed", seeds(12, quick=3))
def test_every_command_in_a_hint_succeeds(resolve, world, gpupip, seed):
    rng = random.Random(seed)
    pin = rng.choice(["==2.5.1", "<2.6", "==2.16.0", ">=2.13"])
    world.index.add(app("1.0", rng.choice(["", AT_IMPORT]), f"torch{rng.choice(['', pin])}"))
    pool = ["app", "torchvision==0.20.1", "torchaudio", "xformers", "triton"]
    machine = RTX_5090 if pin in ("==2.5.1", "<2.6") else GTX_1080
    result = resolve(f"torch{pin}", *rng.sample(pool, rng.randint(1, 3)), *machine)
    assert result.code == 1 and result.json["hints"]
    for command in filter(None, (each["command"] for each in result.json["hints"])):
        gpupip(*shlex.split(command)[1:]).ok()


def test_a_large_package_that_leaves_torch_to_an_extra_gets_the_newest(resolve, world):
    files = {
        "app/__init__.py": "if not is_torch_available():\n    raise ImportError\ndef f(): pass"
    }
    files["app/weights"] = random.Random(0).randbytes(5 << 20)
    world.index.add(wheel("app", files=files, requires=["torch==2.5.1; extra == 'cuda'"]))
    assert versions(resolve("app", *H100))["torch"] == "2.16.0"


def test_the_bound_of_an_extra_gives_way_where_nothing_meets_it(resolve, world):
    world.index.add(app("1.0", "import lib", "torch", "lib==1; extra == 'all'"), wheel("lib", "2"))
    assert versions(resolve("app", *H100))["lib"] == "2"


def test_a_provider_that_has_no_wheel_for_this_python_gets_an_older_python(resolve, world):
    world.index.add(app("1.0", AT_IMPORT), stack.torch("2.16.0", "cu130", python="cp314"))
    result = resolve("app", *H100, "--python-version=3.14", "--torch-index-url=none")
    minor = sys.version_info.minor
    assert result.code == 1 and f"older Python: with 3.{minor}, torch 2.14" in result.stdout


@pytest.mark.parametrize(("extra", "torch"), [("detector", "2.15.0"), ("all", "2.16.0")])
def test_a_dependency_that_an_extra_is_named_for_has_to_import(resolve, world, extra, torch):
    world.index.add(stack.torch("2.15.0", "cu130"), app("1.0", AT_IMPORT, name="detector"))
    world.index.add(app("1.0", "", "torch", f"detector; extra == '{extra}'"))
    assert versions(resolve(f"app[{extra}]", *H100))["torch"] == torch
