"""What ``check`` and ``doctor`` say of a set's Python code, from real wheels on a real index."""

import io
import os
import random
import tarfile
from dataclasses import replace
from pathlib import Path

import pytest
from packaging.version import Version

from gpupip.compat_matrix.build import Build, Contents
from gpupip.compat_matrix.inventory import Inventory
from gpupip.compat_matrix.judge import judge
from gpupip.compat_matrix.matrix import Matrix
from gpupip.compat_matrix.python_code import PythonReading, Reach, Use
from gpupip.index_scrapers.catalog import Catalog
from gpupip.index_scrapers.settings import IndexSettings
from tests.support import stack
from tests.support.servers import Response
from tests.support.targets import target
from tests.support.wheels import Dist, wheel

MACHINE = ("--gpu", "H100", "--driver", "580")
HUB = "huggingface-hub"
USE = "from huggingface_hub import cached_download\n"
REMOVED = "app 1.0 uses huggingface_hub.cached_download, which 0.26 removed"


def app(source, requires=(HUB,), name="app", files=None):
    return wheel(name, requires=requires, files={f"{name}/__init__.py": source, **(files or {})})


def said(result, code):
    findings = result.json["findings"]
    return [(each["severity"], each["message"]) for each in findings if each["code"] == code]


@pytest.fixture
def check(gpupip, index):
    def run(*dists, lines=None, options=()):
        index.add(*dists)
        lines = lines or [f"{each.name}=={each.version}" for each in dists]
        Path("requirements.txt").write_text("\n".join(lines))
        return gpupip("check", "requirements.txt", *MACHINE, *options, "--json")

    return run


@pytest.fixture
def doctor(gpupip, venv):
    def run(*dists):
        venv.unpack(*dists)
        return gpupip("doctor", "--python", venv.python, *MACHINE, "--json")

    return run


@pytest.fixture(params=["check", "doctor"])
def ask(request):
    return request.getfixturevalue(request.param)


def test_a_set_that_cannot_import_fails_with_the_bound(ask):
    result = ask(app(USE), wheel(HUB, "0.36.2"))
    assert (result.code, said(result, "python-api")) == (1, [("error", REMOVED)])
    assert "huggingface-hub<0.26" in result.json["findings"][0]["fix"]


def test_the_release_that_has_the_name_passes(ask):
    assert said(ask(app(USE), wheel(HUB, "0.25.2")), "python-api") == []


def test_a_use_in_a_function_is_a_warning(ask):
    result = ask(app(f"def fetch():\n    {USE}"), wheel(HUB, "0.36.2"))
    assert said(result, "python-api") == [("warning", REMOVED)]


def test_code_for_a_release_that_the_package_rules_out_is_dead(ask):
    result = ask(app(f"def fetch():\n    {USE}", [f"{HUB}>=0.30"]), wheel(HUB, "0.36.2"))
    assert said(result, "python-api") == []


@pytest.mark.parametrize(("source", "severity"), [("import app", "error"), ("", "warning")])
def test_a_dependency_fails_the_set_only_if_it_is_imported(ask, source, severity):
    result = ask(app(source, ["app", HUB], "top"), app(USE), wheel(HUB, "0.36.2"))
    assert said(result, "python-api") == [(severity, REMOVED)]


def test_another_package_may_put_the_name_back(ask):
    shim = app("import huggingface_hub\nhuggingface_hub.cached_download = print", name="shim")
    assert said(ask(shim, app(USE), wheel(HUB, "0.36.2")), "python-api") == []


def test_a_library_that_is_newer_than_the_matrix_is_read(ask):
    hub = wheel(HUB, "99.1.0", files={"huggingface_hub/__init__.py": "def login(): pass"})
    result = ask(app("from huggingface_hub import login, logout"), hub)
    message = "app 1.0 uses huggingface_hub.logout, which 99.1 removed"
    assert said(result, "python-api") == [("error", message)]


def test_a_reading_is_kept(check, index):
    dists = app(USE), wheel(HUB, "0.36.2")
    check(*dists)
    index.log.clear()
    assert said(check(*dists), "python-api") == [("error", REMOVED)]
    assert not [each for each in index.log if each.path.endswith(".whl")]


def test_doctor_sees_that_the_failing_line_was_edited(doctor, venv):
    assert doctor(app(USE), wheel(HUB, "0.36.2")).code == 1
    module = venv.site_packages / "app/__init__.py"
    module.write_text("from huggingface_hub import hf_hub_download")
    os.utime(module, (module.stat().st_mtime + 60,) * 2)
    assert doctor().code == 0


@pytest.mark.parametrize(
    ("module", "requires", "fix"),
    [
        ("numpy", [], "add numpy"),
        ("yaml", [], "add pyyaml"),
        ("pkg_resources", [], "add setuptools<82.0"),
        ("sphn", ["sphn>=0.2; extra == 'audio'"], "add sphn>=0.2"),
        ("sphn", [], None),
    ],
)
def test_an_undeclared_requirement_is_never_guessed(doctor, module, requires, fix):
    findings = doctor(app(f"import {module}", requires)).json["findings"]
    fixes = [each["fix"] for each in findings if each["code"] == "undeclared-requirement"]
    assert fixes == ([fix] if fix else [])


def test_a_module_that_a_fork_installs_is_not_missing(doctor):
    fork = wheel("yaml-fork", files={"yaml/__init__.py": ""})
    assert said(doctor(app("import yaml", []), fork), "undeclared-requirement") == []


def test_a_check_at_import_bounds_a_neighbour(ask):
    source = "import engine\nassert parse(engine.__version__) < parse('2.2.0')"
    result = ask(app(source, ["engine", HUB]), wheel("engine", "2.2.0"), wheel(HUB, "0.25.2"))
    message = "app 1.0 refuses to import beside engine 2.2.0: it wants engine<2.2.0"
    assert said(result, "neighbour-version") == [("error", message)]


@pytest.mark.parametrize(("extra", "verdict"), [("peft", "degraded"), ("test", "runs")])
def test_the_extra_that_is_named_after_a_neighbour_bounds_it(doctor, extra, verdict):
    result = doctor(app("", [f"peft>=0.9; extra == '{extra}'"]), wheel("peft", "0.8"))
    assert result.json["verdict"] == verdict


def test_a_bad_pair_needs_no_gpu_code(ask):
    result = ask(wheel("diffusers", "0.35.1"), wheel("peft", "0.15.2"))
    message = "diffusers 0.35.1 refuses to import beside peft 0.15.2"
    assert said(result, "neighbour-version") == [("error", message)]


@pytest.mark.parametrize(("requires", "verdict"), [([], "degraded"), (["torch"], "runs")])
def test_a_namesake_is_told_from_the_real_package(doctor, requires, verdict):
    result = doctor(stack.torch("2.11.0", "cu130"), wheel("nunchaku", "0.16.1", requires=requires))
    assert ("namesake" in result.codes) == (verdict == "degraded")


def test_a_left_over_holder_of_kernels_is_a_note(doctor):
    result = doctor(stack.torch("2.11.0", "cu130"), stack.mslk_placeholder())
    assert [severity for severity, _ in said(result, "no-gpu-code")] == ["note"]


def setup_only(files):
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w:gz") as archive:
        for path, text in files.items():
            member = tarfile.TarInfo(f"held-1.0/{path}")
            member.size = len(text)
            archive.addfile(member, io.BytesIO(text.encode()))
    return Dist("held", "1.0", "held-1.0.tar.gz", buffer.getvalue(), b"")


REFUSAL = "raise Exception('Use held-cu13\\x1b')"


@pytest.mark.parametrize(
    ("files", "is_placeholder"),
    [
        ({"setup.py": f"class I(install):\n  def run(self):\n    {REFUSAL}"}, True),
        ({"setup.py": f"if 'bdist_wheel' in sys.argv:\n  {REFUSAL}"}, True),
        ({"setup.py": "setup()", "held/__init__.py": REFUSAL}, True),
        ({"setup.py": f"if sys.platform == 'darwin':\n  {REFUSAL}"}, False),
        ({"setup.py": f"if 'test' in sys.argv:\n  {REFUSAL}", "held.py": "def f(): 1"}, False),
        ({"setup.py": f"if 'test' in sys.argv:\n  {REFUSAL}", "held.c": "int x;"}, False),
        ({"setup.py": "setup(install_requires=['held-cu13'])"}, False),
    ],
)
def test_a_placeholder_is_known_by_what_it_holds(index, files, is_placeholder):
    index.add(setup_only(files))
    with Catalog(IndexSettings(index.url, torch_index_url=None)) as catalog:
        finding = catalog.placeholder(catalog.links("held")[0])
    fix = 'its publisher says: "Use held-cu13"' if is_placeholder else None
    assert (finding and finding.fix) == fix


def test_a_scan_adds_what_a_new_release_removed(gpupip, check, index):
    for version, source in [("98.0", "a = b = 1"), ("99.0", "a = 1")]:
        index.add(wheel(HUB, version, files={"huggingface_hub/__init__.py": source}))
    gpupip("matrix", "update", HUB, "--from-scratch", "-o", "new.jsonl").ok()
    user = app("def f():\n    from huggingface_hub import b")
    result = check(user, lines=["app", f"{HUB}==99.0"], options=["--matrix", "new.jsonl"])
    message = "app 1.0 uses huggingface_hub.b, which 99.0 removed"
    assert said(result, "python-api") == [("warning", message)]


def test_explain_knows_the_same_bad_pairs(gpupip):
    paste = (
        'File "/v/lib/python3.12/site-packages/diffusers/__init__.py", line 5, in <module>\n'
        "ImportError: peft>=0.17.0 is required for a normal functioning of this module, but found "
        "peft==0.15.2.\ndiffusers==0.35.1\npeft==0.15.2\ntorch==2.8.0\n"
    )
    result = gpupip("explain", *MACHINE, "--json", stdin=paste)
    message = "diffusers 0.35.1 refuses to import beside peft 0.15.2"
    assert said(result, "neighbour-version") == [("error", message)]


def test_check_reads_an_sdist(check):
    result = check(setup_only({"setup.py": REFUSAL}))
    assert said(result, "placeholder") == [
        ("error", "held 1.0 is a placeholder that holds no code")
    ]


@pytest.mark.parametrize(("named", "is_read"), [([], False), (["accelerate"], True)])
def test_a_new_release_of_a_popular_dependency_is_taken_on_trust(index, named, is_read):
    index.add(wheel("accelerate", "99.0", requires=["torch"]))
    with Catalog(IndexSettings(index.url, torch_index_url=None)) as catalog:
        builds = {"accelerate": catalog.read(catalog.links("accelerate")[0])}
        assert bool(catalog.with_python(builds, named)["accelerate"].python) == is_read


@pytest.mark.parametrize(
    ("size", "requires", "bounds"),
    [(1, [HUB], [f"{HUB}<0.26"]), (100, [HUB], [None]), (1, [], [])],
)
def test_a_probable_use_moves_a_library_only_for_a_package_with_one_job(size, requires, bounds):
    reading = PythonReading(uses=(Use("huggingface_hub.cached_download", Reach.LATER, "app"),))
    user = Build("app", Version("1"), Contents(requires=tuple(requires)))
    builds = [replace(user, python=replace(reading, size=size)), Build(HUB, Version("0.36.2"))]
    findings = judge(Inventory.of(builds, named=["app"]), target("cpu"), Matrix.load())
    assert [each.avoid for each in findings] == bounds


def test_a_module_comes_from_the_gpu_flavour_of_its_project(gpupip, world, venv):
    extras = [f"runtime{end}; extra == '{e}'" for end, e in (("", "cpu"), ("-gpu", "gpu"))]
    world.index.add(app("import runtime", ["torch", *extras]), wheel("runtime"))
    world.index.add(wheel("runtime-gpu", files={"runtime/__init__.py": ""}))
    result = gpupip("install", "app[gpu]", *MACHINE, "--python", venv.root, "--dry-run", "--json")
    assert {"runtime", "runtime-gpu"} & {e["name"] for e in result.json["install"]} == {
        "runtime-gpu"
    }


def test_a_source_that_cannot_be_fetched_is_not_taken_to_import(gpupip, world):
    noise = random.Random(0).randbytes(1 << 20)
    dist = app("import torch\ntorch.jit.script", ["torch"], files={"app/weights": noise})
    world.index.add(dist)

    def fail_at_the_source(request):
        first = (request.headers["Range"] or "").startswith("bytes=0-")
        return Response(503) if first and dist.filename in request.path else None

    world.index.hooks.append(fail_at_the_source)
    result = gpupip("resolve", "app", *MACHINE, "--retries=0", "--json")
    assert (result.code, result.json["verdict"]) == (3, "unknown")
    assert "whether app 1.0 imports is not known" in result.stdout
