import json
import shutil
from dataclasses import replace
from pathlib import Path

import pytest

from gpupip.environment import journal
from gpupip.environment.destination import Destination
from gpupip.errors import CommandError, GpupipError, UsageError
from gpupip.index_scrapers.integrity import HashError
from gpupip.index_scrapers.space import SpaceError
from gpupip.installer.confirm import MismatchError
from gpupip.requirement import Need
from tests.installer.plans import Site, mismatches, snapshot
from tests.support.cli import run
from tests.support.stack import runtime, torch
from tests.support.venvs import NEWEST, OLDEST
from tests.support.wheels import HOST, sdist, source_tree, wheel
from tests.support.world import H100

TOOLS = (NEWEST, OLDEST, "uv")
linux = pytest.mark.skipif(not HOST.startswith("linux"), reason="the CUDA runtime is Linux's")

TORCH_12, TORCH_13 = torch("2.10.0", "cu128"), torch("2.11.0", "cu130")
RUNTIME_12, RUNTIME_13 = runtime("cu128", "cu130")


@pytest.fixture
def make_site(make_venv, index, request):
    def make(tool):
        if tool == "uv":  # chosen by itself, as the venv has no pip
            request.getfixturevalue("uv")
        return Site(make_venv(None if tool == "uv" else tool), index)

    return make


@pytest.fixture
def site(make_site):
    """With uv, which is quick, for what does not depend on the installer."""
    return make_site("uv")


def info(site, name):
    return next(site.venv.site_packages.glob(f"{name}-*.dist-info"))


@pytest.mark.slow
@pytest.mark.parametrize("tool", TOOLS)
def test_exactly_the_chosen_files_whatever_is_configured(make_site, tool, monkeypatch):
    site = make_site(tool)
    site.venv.unpack(torch("2.10.0", "cu126"), wheel("local", "1.0+cpu"), wheel("old", "2.0"))
    decoys = [wheel("plain", build="9", files={"plain/decoy": ""}), wheel("local", "1.0+zzz")]
    for decoy in decoys:
        decoy.write("decoys")
    Path("pins.txt").write_text("torch==0\n")
    Path("uv.toml").write_text('constraint-dependencies = ["torch==0"]\n')
    for prefix in ("PIP", "UV"):
        monkeypatch.setenv(f"{prefix}_FIND_LINKS", str(Path("decoys").absolute()))
        monkeypatch.setenv(f"{prefix}_CONSTRAINT", "pins.txt")
        monkeypatch.setenv(f"{prefix}_REQUIRE_HASHES", "1")
    direct = wheel("direct")
    url = site.index.file_url(direct)
    need = Need("direct", url=url.replace("://", "://me:secret@"))
    chosen = [TORCH_12, wheel("plain"), wheel("local", "1.0"), wheel("old", "1.0")]

    site.apply(*chosen, site.pick(direct, direct=need, requested=True))

    assert all(map(site.venv.holds, [*chosen, direct]))
    assert mismatches(site.venv.site_packages) == []
    frozen = (site.venv.uv if tool == "uv" else site.venv.pip)(
        "freeze", env={"UV_CONSTRAINT": None}
    )
    expected = [
        f"direct @ {url}#sha256={direct.sha256}",
        "local==1.0",
        "old==1.0",
        "plain==1.0",
        "torch==2.10.0",
    ]
    assert frozen.ok().stdout.splitlines() == expected
    assert [path.parent.name for path in site.venv.site_packages.glob("[!p]*/REQUESTED")] == [
        "direct-1.0.dist-info"
    ]
    assert not list(site.venv.site_packages.glob(".gpupip*"))


def test_a_direct_file_that_is_installed_is_left_alone_unless_forced(site):
    dist = wheel("direct")
    pick = site.pick(dist, direct=Need("direct", url=site.index.file_url(dist)))
    assert site.apply(pick).changes
    assert not site.apply(pick).changes
    assert site.apply(pick, force=True).changes
    assert len(site.index.requests("whl")) == 1


@pytest.mark.slow
@pytest.mark.parametrize("tool", [OLDEST, "uv"])
def test_direct_files_whose_names_mislead(make_site, tool):
    site = make_site(tool)
    plain = wheel("flash-attn", "2.8.3")
    labelled = replace(plain, filename=plain.filename.replace("2.8.3", "2.8.3+cu12torch2.8"))
    picks = [
        site.pick(dist, direct=Need(dist.name, url=site.index.file_url(dist)))
        for dist in (labelled, sdist("source"))
    ]
    site.apply(*picks)
    assert site.venv.installed() == {"flash-attn": "2.8.3", "source": "1.0"}
    recorded = json.loads((info(site, "source") / "direct_url.json").read_text())
    assert recorded["url"] == picks[1].link.url
    assert recorded["archive_info"]["hashes"] == {"sha256": picks[1].link.sha256}
    with pytest.raises(GpupipError, match=r"its metadata gives the version '2\.8\.3'"):
        site.apply(replace(plain, filename=plain.filename.replace("2.8.3", "3.0")))


@pytest.mark.slow
def test_gpupips_own_pip_serves_an_environment_without_one(make_venv, index):
    site = Site(make_venv(None), index)
    site.apply(wheel("a"), installer="pip")
    assert (info(site, "a") / "INSTALLER").read_text() == "pip\n"


@pytest.mark.slow
@linux
def test_a_change_of_cuda_removes_the_old_runtime_and_can_be_undone(make_site, index):
    site = make_site(NEWEST)
    site.venv.unpack(TORCH_13, RUNTIME_13, wheel("nvidia-nccl-cu13"))
    index.add(TORCH_13, RUNTIME_13)
    before = site.venv.installed()

    outcome = site.apply(site.pick(TORCH_12, "cu128"), RUNTIME_12)

    # The old torch did not bring nccl, so it is not gpupip's to remove.
    assert list(site.venv.installed()) == ["nvidia-cuda-runtime-cu12", "nvidia-nccl-cu13", "torch"]
    assert mismatches(site.venv.site_packages) == []
    assert not list(site.venv.site_packages.rglob("libcudart.so.13"))
    for command in outcome.undo:
        run(*command).ok()
    assert site.venv.installed() == before
    assert site.venv.holds(TORCH_13) and site.venv.holds(RUNTIME_13)


@linux
def test_a_runtime_that_another_package_may_need_stays(site):
    jax = wheel("jax", requires=["nvidia-cuda-runtime; extra == 'cuda'"])
    site.venv.unpack(TORCH_13, RUNTIME_13, jax)
    site.apply(site.pick(TORCH_12, "cu128"), RUNTIME_12)
    assert "nvidia-cuda-runtime" in site.venv.installed()
    assert site.venv.holds(RUNTIME_12)
    assert site.warnings == [
        "nvidia-cuda-runtime-cu12 has overwritten libraries of nvidia-cuda-runtime, "
        "which stays because another package may need it"
    ]


@linux
def test_a_stray_runtime_that_would_be_overwritten_goes(site):
    site.venv.unpack(RUNTIME_13)  # as `pip uninstall torch` leaves it
    site.index.add(RUNTIME_13)
    outcome = site.apply(site.pick(TORCH_12, "cu128"), RUNTIME_12)
    assert [each.name for each in outcome.changes.removals] == ["nvidia-cuda-runtime"]
    assert mismatches(site.venv.site_packages) == []


@linux
@pytest.mark.parametrize("harm", ["overwritten", "deleted"])
def test_a_kept_runtime_that_plain_pip_has_harmed_is_restored(site, harm):
    site.venv.unpack(TORCH_12, RUNTIME_12)
    picks = site.pick(TORCH_12, kept=True), site.pick(RUNTIME_12, kept=True)
    assert not site.apply(*picks).changes
    if harm == "overwritten":
        site.venv.unpack(RUNTIME_13)
    else:
        (site.venv.site_packages / "nvidia/lib/libshared.so").unlink()
    site.apply(*picks)
    assert list(site.venv.installed()) == ["nvidia-cuda-runtime-cu12", "torch"]
    assert mismatches(site.venv.site_packages) == []


@pytest.mark.parametrize("tool", [NEWEST, "uv"])
def test_files_that_an_uninstall_takes_from_others_come_back(make_site, tool):
    site = make_site(tool)
    shared = {"space/__init__.py": "", "space/moved.py": "x"}
    site.venv.unpack(wheel("stays", files={"space/__init__.py": ""}))
    site.venv.unpack(*(wheel(name, files=shared) for name in "az"))
    heir = wheel("m", files={"space/moved.py": "new"})
    site.apply(wheel("a", "2"), heir, wheel("z", "2"))
    assert mismatches(site.venv.site_packages) == []


@pytest.mark.slow
def test_nothing_changes_unless_every_file_is_good(site, monkeypatch):
    site.venv.unpack(TORCH_13, RUNTIME_13)
    before, good = snapshot(site.venv.root), site.pick(TORCH_12, "cu128")
    with pytest.raises(HashError):
        site.apply(good, site.pick(wheel("a"), hashes=frozenset(["sha512:0"])))
    monkeypatch.setenv("UV_NO_CACHE", "1")  # uv leaves such a file out
    with pytest.raises(GpupipError, match=r"not a valid wheel: it holds '\.\./out'"):
        site.apply(good, wheel("b", files={"../out": ""}))
    with pytest.raises(CommandError, match="no compiler here"):
        site.apply(good, sdist("c", on_build="raise SystemExit('no compiler here')"))
    tree = source_tree(Path("d").absolute(), "d", on_build="raise SystemExit('nor here')")
    with pytest.raises(CommandError, match="nor here"):
        site.apply(good, site.source(Need("", url=tree.as_uri()), "d"))
    usage = shutil.disk_usage(".")._replace(free=1_000_000)
    monkeypatch.setattr(shutil, "disk_usage", lambda path: usage)
    with pytest.raises(SpaceError, match=r"the unpacked files need at least 2\.0 MB"):
        site.apply(good, wheel("e", files={"e/zeros": bytes(2_000_000)}))
    after = snapshot(site.venv.root)
    assert {path for path in after if after[path] != before.get(path)} <= {site.venv.root / ".lock"}
    assert before.keys() <= after.keys()


@pytest.mark.slow
@pytest.mark.parametrize("tool", TOOLS)
def test_sources_are_recorded_as_pip_would(make_site, tool, git):
    site = make_site(tool)
    folder = source_tree(Path("my app").absolute(), "app")
    repository = source_tree(Path("repo").absolute(), "tracked")
    for words in ("init -q", "add .", "-c user.name=a -c user.email=a@example.com commit -qm a"):
        run(git, *words.split(), cwd=repository).ok()
    commit = run(git, "rev-parse", "HEAD", cwd=repository).stdout.strip()
    site.apply(
        sdist("listed"),
        site.source(Need("", url=folder.as_uri(), editable=True), "app"),
        site.source(Need("", url=f"git+{repository.as_uri()}"), "tracked"),
    )
    assert site.venv.installed() == {"app": "1.0", "listed": "1.0", "tracked": "1.0"}
    app, tracked = (
        json.loads((info(site, name) / "direct_url.json").read_text())
        for name in ("app", "tracked")
    )
    assert app == {"url": folder.as_uri(), "dir_info": {"editable": True}}
    assert tracked["vcs_info"]["commit_id"] == commit
    assert not (info(site, "listed") / "direct_url.json").exists()
    assert site.warnings == []


def reports_torch(**options):
    code = (
        f"import torch; open({str(Path('built-with').absolute())!r}, 'w').write(torch.__version__)"
    )
    return sdist("ops", on_build=code, **options)


@pytest.mark.slow
@pytest.mark.parametrize("tool", TOOLS)
def test_an_isolated_build_gets_the_plans_torch(make_site, tool):
    site = make_site(tool)
    bare = {"with_runtime": False}
    site.index.add(torch("2.11.0", **bare), torch("2.10.0", "cu130", build="9", **bare))
    site.index.add(wheel("helper", requires=["torch"]))
    site.apply(torch("2.10.0", "cu126", **bare), reports_torch(build_requires=["helper"]))
    assert Path("built-with").read_text() == "2.10.0+cu126"
    assert site.warnings == [
        "ops needs torch to build, so an isolated environment for that gets torch 2.10.0"
    ]


@pytest.mark.slow
def test_without_isolation_the_build_waits_for_the_plans_torch(site):
    site.venv.unpack(torch("2.9.0+cpu"))
    site.apply(TORCH_12, reports_torch(), build_options=("--no-build-isolation",))
    assert Path("built-with").read_text() == "2.10.0+cu128"
    assert site.venv.installed()["ops"] == "1.0"


@pytest.mark.slow
@linux
@pytest.mark.parametrize(
    ("tool", "option"), [(OLDEST, "target"), ("uv", "target"), (NEWEST, "prefix"), (NEWEST, "root")]
)
def test_a_destination_outside_the_environment(make_site, tool, option):
    site, where = make_site(tool), {option: Path("out").absolute()}
    site.venv.unpack(own := torch("2.9.0+cpu"))
    other = wheel("nvidia-other", files={"nvidia/other/data": ""})
    site.apply(site.pick(TORCH_13, "cu130"), RUNTIME_13, other, where=where)
    site.apply(site.pick(TORCH_12, "cu128"), RUNTIME_12, where=where)
    folder = Destination(site.interpreter, **where).folders[0]
    assert Path("out").absolute() in (folder, *folder.parents)
    assert sorted(path.stem for path in folder.glob("*.dist-info")) == [
        "nvidia_cuda_runtime_cu12-12.8.90",
        "nvidia_other-1.0",
        "torch-2.10.0",
    ]
    assert mismatches(folder) == []
    assert not list(folder.rglob("libcudart.so.13"))
    assert site.venv.holds(own)


def test_a_stopped_pip_is_repaired_and_its_leftovers_go(site):
    packages = site.venv.site_packages
    site.venv.unpack(TORCH_12, wheel("other"))
    for stash in ("~orch", "~-rch-2.9.0.dist-info", "~nrelated"):
        (packages / stash).mkdir()
    for name in ("torch/version.py", "other/__init__.py"):
        (packages / name).unlink()
    journal.write_journal(packages, journal.Journal(["torch", "other"], undo=[["pip", "x"]]))
    assert Destination(site.interpreter).installed() == {}

    outcome = site.apply(TORCH_12)

    assert site.venv.holds(TORCH_12) and outcome.undo == [["pip", "x"]]
    assert [path.name for path in packages.glob("~*")] == ["~nrelated"]
    assert site.warnings == ["an install that was cut short left other incomplete"]
    site.apply(wheel("other"))
    assert not (packages / journal.FILE_NAME).exists()


@pytest.mark.slow
def test_metadata_without_a_record(make_site):
    site = make_site(NEWEST)
    site.venv.unpack(wheel("stopped"), wheel("foreign"))
    for path in (
        "stopped-1.0.dist-info/INSTALLER",
        "stopped-1.0.dist-info/RECORD",
        "foreign-1.0.dist-info/RECORD",
    ):
        (site.venv.site_packages / path).unlink()
    (info(site, "foreign") / "INSTALLER").write_text("conda\n")
    assert "stopped" not in Destination(site.interpreter).installed()
    with pytest.raises(GpupipError, match="has no list of its files") as caught:
        site.apply(wheel("foreign", "2"))
    assert caught.value.hint.startswith("remove it with conda")
    assert not site.index.requests(r"\.whl$")
    site.apply(wheel("stopped", "2"))
    assert [path.name for path in site.venv.site_packages.glob("stopped-*")] == [
        "stopped-2.dist-info"
    ]


@pytest.mark.slow
def test_the_users_site_packages(make_venv, index, monkeypatch):
    venv = make_venv()
    config = venv.root / "pyvenv.cfg"
    config.write_text(config.read_text().replace("packages = false", "packages = true"))
    monkeypatch.setenv("PYTHONUSERBASE", str(Path("user").absolute()))
    site = Site(venv, index)
    site.apply(wheel("mine"), where={"user": True})
    assert (site.interpreter.user_site / "mine/__init__.py").exists() and venv.installed() == {}


def test_a_package_that_hides_the_new_one_is_noticed(make_venv, index, uv, monkeypatch):
    shadow = make_venv(None).unpack(torch("2.9.0+cpu"))
    monkeypatch.setenv("PYTHONPATH", str(shadow.site_packages))
    with pytest.raises(MismatchError, match=r"torch is hidden by the 2\.9\.0\+cpu in "):
        Site(make_venv(None), index).apply(TORCH_12)


def test_broken_requirements_of_other_packages_are_reported(site):
    site.venv.unpack(wheel("robot", requires=["torch==2.5.1", "torch<1; extra == 'old'"]))
    site.apply(TORCH_12)
    assert site.warnings == ["robot 1.0 requires torch==2.5.1, but torch is now 2.10.0"]


def test_a_plan_that_has_gone_stale_is_refused(site):
    with pytest.raises(GpupipError, match="torch was changed by another program"):
        site.apply(site.pick(TORCH_12, kept=True))


def test_what_pip_would_refuse_is_refused_before_any_download(site, tmp_path):
    with pytest.raises(UsageError, match="has no user site"):
        site.apply(TORCH_12, where={"user": True})
    with pytest.raises(UsageError, match="uv cannot install with --root"):
        site.apply(TORCH_12, installer="uv", where={"root": tmp_path})
    (tmp_path / "EXTERNALLY-MANAGED").touch()
    scheme = {**site.interpreter.scheme, "stdlib": tmp_path}
    site.interpreter = replace(site.interpreter, is_venv=False, scheme=scheme)
    with pytest.raises(GpupipError, match="is managed by the system"):
        site.apply(TORCH_12)
    assert site.index.log == []


@pytest.mark.slow
@pytest.mark.parametrize("tool", TOOLS)
def test_an_old_build_script_gets_a_setuptools_that_has_what_it_imports(
    gpupip, world, make_venv, uv, tool
):
    world.index.add(wheel("setuptools", "83.0.0"))
    world.index.add(wheel("setuptools", "80.0.0", files={"pkg_resources/__init__.py": ""}))
    build = {"build_requires": ["setuptools"], "on_build": "import pkg_resources"}
    world.index.add(sdist("app", requires=["torch"], static=False, **build))
    venv = make_venv(None if tool == "uv" else tool)
    gpupip("install", "app", *H100, "--python", venv.root).ok()
    assert "app" in venv.installed()
