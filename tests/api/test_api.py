import dataclasses
import pickle
import re
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

import gpupip as api
from tests.machine import fakes
from tests.support import stack
from tests.support.cli import run
from tests.support.servers import closed_url
from tests.support.world import GTX_1080

computer, driver_library = fakes.computer, fakes.driver_library

MANUAL = Path(__file__).parents[2] / "docs" / "api.md"
PASCAL = {"gpu": "GTX 1080", "driver": "580.95.05"}


@pytest.mark.slow
def test_resolve_gives_the_commands_answer_and_prints_nothing(gpupip, world, capfd):
    result = api.resolve(["torch", "torchvision"], **PASCAL)
    assert capfd.readouterr() == ("", "")
    torch, dist = result.packages[0], world.dist("torch", "2.14.1+cu126")
    assert (result.ok, result.verdict) == (True, "degraded")
    assert (torch.version, torch.channel, torch.sha256) == (dist.version, "cu126", dist.sha256)
    assert "triton-floor" in {each.code for each in result.findings}
    assert result.to_json() == gpupip("resolve", "torch", "torchvision", *GTX_1080, "--json").json


@pytest.mark.slow
def test_a_refusal_is_a_result(world, capfd):
    result = api.resolve("torch==2.5.1", gpu="RTX 5090", driver=580)
    assert (result.ok, result.exit_code, result.verdict, result.packages) == (False, 1, "fails", ())
    assert (result.findings[0].package, result.findings[0].gpu) == ("torch", "sm_120")
    assert capfd.readouterr() == ("", "")


@pytest.mark.slow
def test_threads_keep_their_answers_apart(world, capfd):
    def build(gpu):
        return api.resolve("torch", gpu=gpu, driver="580.95.05").packages[0].build

    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(build, ["GTX 1080", "H100"] * 2)) == ["cu126", "cu132"] * 2
    assert capfd.readouterr() == ("", "")


def test_check_takes_paths_and_several_gpus():
    Path("-r.txt").write_text("torch==2.7.1\n")
    host = {"driver": "580", "platform": "linux_x86_64", "python_version": "3.11", "offline": True}
    assert api.check(Path("-r.txt"), gpu="H100", **host).verdict == "runs"
    assert api.check(["-r.txt"], gpu=["H100", "RTX 5090"], **host).verdict == "fails"
    assert api.check("-r.txt", gpu="GTX 1080", **host).ok
    assert not api.check("-r.txt", gpu="GTX 1080", strict=True, **host).ok
    assert api.check("-r.txt", gpu="RTX 5090", options=["--allow", "no-kernel"], **host).ok


def test_inspect_reads_a_file(tmp_path):
    dist = stack.extension("fast-ops", "1.0", "cu128", kernels="sm_80 sm_90a compute_80")
    wheel = api.inspect(dist.write(tmp_path))
    assert (wheel.name, wheel.version, wheel.evidence) == ("fast-ops", "1.0", "measured")
    assert wheel.kernels == ("sm_80", "sm_90a", "compute_80")


def test_detect(computer):
    with pytest.raises(api.Error) as caught:
        api.detect()
    assert caught.value.code == "no-gpu"
    computer.driver(fakes.H100, version="570.124.06")
    machine = api.detect()
    assert (machine.gpus[0].arch, machine.driver) == ("sm_90", "570.124.06")
    with pytest.raises(dataclasses.FrozenInstanceError):
        machine.driver = "580"


@pytest.mark.parametrize(
    ("call", "code", "words"),
    [
        (lambda: api.resolve("torch", gpu="no such card"), "bad-usage", "no such card"),
        (lambda: api.resolve("torch", gpu="--cpu"), "bad-usage", "--cpu"),
        (lambda: api.resolve("--pre", cpu=True), "bad-usage", "is no requirement"),
        (lambda: api.resolve("torch", options=["--help"]), "bad-usage", "--help"),
        (lambda: api.resolve([], cpu=True), "bad-usage", "requirement"),
        (lambda: api.check("absent.txt", cpu=True), "bad-input", "absent.txt"),
        (lambda: api.inspect("absent-1.0-py3-none-any.whl"), "bad-input", "absent"),
    ],
)
def test_bad_input_raises_one_kind_of_error(capfd, call, code, words):
    with pytest.raises(api.Error, match=words) as caught:
        call()
    assert pickle.loads(pickle.dumps(caught.value)).code == code
    assert capfd.readouterr() == ("", "")


def test_a_number_is_no_python_version():
    with pytest.raises(TypeError, match="as a string"):
        api.resolve("torch", cpu=True, python_version=3.10)


def test_an_error_holds_no_credentials():
    url = closed_url().replace("://", "://me:hunter2@")
    with pytest.raises(api.Error) as caught:
        api.inspect(f"{url}/a-1.0-py3-none-any.whl", options=["--retries=0"])
    assert caught.value.code == "index-unreachable"
    assert "hunter2" not in f"{caught.value} {caught.value.hint}"


def test_importing_the_package_loads_nothing_else():
    code = "import sys, gpupip; print(*sorted(m for m in sys.modules if m.startswith('gpupip')))"
    assert run(sys.executable, "-c", code).ok().stdout.split() == ["gpupip", "gpupip.version"]


def test_the_manual_names_everything_public():
    assert [name for name in api.__all__ if not re.search(rf"`{name}\b", MANUAL.read_text())] == []
    assert all(getattr(api, name) for name in api.__all__)


@pytest.mark.slow
def test_the_manuals_example_runs(world, computer, capfd):
    computer.driver(fakes.GTX_1080, version="580.95.05")
    exec(re.search(r"```python\n(.*?)```", MANUAL.read_text(), re.DOTALL)[1], {})
    assert "torch 2.14.1+cu126 http://" in capfd.readouterr().out
