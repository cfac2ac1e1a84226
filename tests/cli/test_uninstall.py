import shlex
from pathlib import Path

import pytest

from gpupip.cli import console
from tests.support import frameworks, stack
from tests.support.venvs import PIPS
from tests.support.wheels import wheel
from tests.support.world import H100

TORCH = frameworks.torch("2.10.0", "cu128")
RUNTIME = frameworks.nvidia_wheels(12)
NAMES = {each.name for each in RUNTIME}


def names(entries):
    return {each["name"] for each in entries}


@pytest.fixture
def working(make_venv, monkeypatch, uv):
    venv = make_venv(None).unpack(TORCH, *RUNTIME)
    monkeypatch.setenv("GPUPIP_PYTHON", str(venv.python))
    return venv


def test_yes_removes_only_what_is_named_and_the_hint_frees_the_rest(gpupip, working):
    venv = working.unpack(wheel("other"))
    result = gpupip("uninstall", "-y", "Torch==2.10.0", "--python", venv.root).ok()
    assert set(venv.installed()) == {"other", *NAMES}
    gpupip(*shlex.split(result.stderr.splitlines()[-1])[1:], "-y").ok()
    assert set(venv.installed()) == {"other"}
    assert not list(venv.site_packages.glob("nvidia/*/lib/*"))


@pytest.mark.parametrize(
    ("answers", "code", "left"),
    [("y\ny\n", 0, set()), ("y\n\n", 0, NAMES), ("n\ny\n", 1, {"torch", *NAMES})],
)
def test_it_offers_the_runtime_at_a_terminal(gpupip, working, monkeypatch, answers, code, left):
    monkeypatch.setattr(console, "interactive", lambda: True)
    assert gpupip("uninstall", "torch", stdin=answers).code == code
    assert set(working.installed()) == left


def test_without_an_answer_or_in_a_dry_run_nothing_goes(gpupip, working):
    before = working.installed()
    refused = gpupip("uninstall", "torch")
    assert (refused.code, refused.stderr.split()[-1]) == (1, "--yes")
    planned = gpupip("uninstall", "--dry-run", "--unused", "torch", "--json").ok().json
    assert names(planned["uninstalled"]) == {"torch", *NAMES}
    assert working.installed() == before


def test_what_is_requested_required_or_loaded_stays(gpupip, working):
    working.unpack(frameworks.ctranslate2(), wheel("app", requires=["nvidia-cudnn-cu12", "torch"]))
    next(working.site_packages.glob("nvidia_cuda_nvrtc*")).joinpath("REQUESTED").touch()
    result = gpupip("uninstall", "-y", "--unused", "torch", "absent", "--json").ok()
    assert names(result.json["uninstalled"]) == {"torch", "nvidia-cuda-runtime-cu12"}
    said = {(each["code"], each["package"]) for each in result.json["findings"]}
    assert said == {("still-needed", "torch"), ("not-installed", "absent")}


def test_an_ordinary_package_brings_no_offer(gpupip, working):
    working.unpack(wheel("other"), stack.triton("3.6.0"))
    Path("gone.txt").write_text("other>=1  # a comment\n")
    result = gpupip("uninstall", "-y", "-r", "gone.txt", "--json").ok().json
    assert (names(result["uninstalled"]), result["unused"]) == ({"other"}, [])


def test_the_runtime_that_plain_uv_installed_is_offered_too(gpupip, make_venv, index, uv):
    index.add(TORCH, *RUNTIME, stack.triton("3.6.0"))
    venv = make_venv(None)
    venv.uv("install", "torch", "triton").ok()
    result = gpupip("uninstall", "-y", "torch", "--python", venv.root).ok()
    gpupip(*shlex.split(result.stderr.splitlines()[-1])[1:], "-y").ok()
    assert set(venv.installed()) == {"triton"}


WITH_TRITON = stack.torch("2.10.0", "cu128", requires=["triton==3.6.0"])


@pytest.mark.parametrize(
    ("version", "stays"),
    [("3.6.0", False), ("3.6.0+git1a2b3c", True), ("3.6.7", True), ("3.6.8", False)],
)
def test_an_unused_package_goes_only_if_it_can_come_back(gpupip, make_venv, index, version, stays):
    index.add(stack.triton("3.6.8"))
    venv = make_venv().unpack(WITH_TRITON, stack.triton(version), *stack.runtime("cu128"))
    result = gpupip("uninstall", "-y", "--unused", "torch", "--python", venv.root, "--json").ok()
    assert venv.installed() == ({"triton": version} if stays else {})
    assert ("irreplaceable" in result.codes) == stays


@pytest.mark.parametrize("way", ["gpupip", "plain uv, then gpupip", "uv beside pip", "uv twice"])
def test_a_triton_that_was_later_asked_for_stays(gpupip, make_venv, index, uv, way):
    triton, venv = stack.triton("3.6.0"), make_venv(None)
    index.add(WITH_TRITON, triton, stack.triton("3.7.1"), *stack.runtime("cu128"))
    if way in ("gpupip", "uv beside pip"):
        venv.unpack(WITH_TRITON, triton, *stack.runtime("cu128"))
    else:
        venv.uv("install", "torch").ok()
    if "gpupip" in way:
        gpupip("install", "triton", *H100, "--python", venv.root).ok()
    else:
        venv.uv("install", "--reinstall", f"triton=={'3.7.1' if 'twice' in way else '3.6.0'}").ok()
    gpupip("uninstall", "-y", "--unused", "torch", "--python", venv.root).ok()
    assert set(venv.installed()) == {"triton"}


@pytest.mark.parametrize("pip", [*PIPS, None])
def test_shared_files_are_kept_or_restored(gpupip, make_venv, index, uv, pip):
    own, rival = RUNTIME[-1], frameworks.cudnn("9.20.0.1", 13)
    twins = [wheel(name, files={"cv2/__init__.py": ""}) for name in ("cv", "cv-headless")]
    index.add(own)
    venv = make_venv(pip).unpack(TORCH, *RUNTIME, rival, *twins)
    assert not venv.holds(own)
    words = ("uninstall", "-y", rival.name, "cv", "--python", venv.root, "--json")
    assert set(gpupip(*words).ok().json["restored"]) == {own.name}
    assert set(venv.installed()) == {"torch", "cv-headless", *NAMES}
    assert venv.holds(own)
    assert venv.holds(twins[1])


def test_a_wheel_that_is_out_of_reach_is_reported(gpupip, working, index):
    rival = frameworks.cudnn("9.20.0.1", 13)
    working.unpack(rival)
    result = gpupip("uninstall", "-y", rival.name, "--json").ok()
    assert (result.json["restored"], result.codes) == ({}, {"overwritten-files"})
    assert (working.site_packages / "nvidia/cudnn/lib/libcudnn.so.9").exists()


@pytest.mark.slow
def test_the_links_follow_what_is_installed(gpupip, working, index):
    index.add(frameworks.ctranslate2(), frameworks.onnxruntime_gpu("1.23.0", 12), *RUNTIME)
    gpupip("install", "ctranslate2", "onnxruntime-gpu", *H100).ok()
    site = working.site_packages
    assert (site / "ctranslate2.libs/libcublas.so.12").exists()

    gpupip("uninstall", "-y", "onnxruntime-gpu").ok()
    assert (site / "ctranslate2.libs/libcublas.so.12").exists()
    assert not (site / "_gpupip_links.pth").exists()

    gpupip("uninstall", "-y", "ctranslate2").ok()
    assert set(working.installed()) == {"torch", *NAMES}
    assert not (site / "ctranslate2.libs").exists()


@pytest.mark.slow
def test_the_guard_lets_go_of_what_is_removed(gpupip, working, pip_conf):
    gpupip("guard", *H100).ok()
    gpupip("uninstall", "-y", "--unused", "torch").ok()
    lines = (working.root / "gpupip-guard.txt").read_text().splitlines()
    assert [line for line in lines if not line.startswith("#")] == []
