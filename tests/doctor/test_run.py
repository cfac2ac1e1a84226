"""``doctor --run`` and install's short run: real child processes, and a torch that does as told."""

import sys
from importlib.util import find_spec
from pathlib import Path

import pytest

from tests.doctor.cases import alarms, finding, torch_set
from tests.machine.fakes import H100, RTX_4090
from tests.support import stack
from tests.support.cli import run

TORCH = torch_set(
    files={"torch/__init__.py": Path(__file__).with_name("fake_torch.py").read_text()}
)
NMS = {"torchvision/ops.py": "import torch\nnms = torch.op('nms')\n"}
VISION = stack.torchvision("0.26.0", "cu130", torch="2.11.0", files=NMS)
TORCH_JOBS = ["matmul", "convolution", "run-time compiled op", "scaled-dot-product attention"]


@pytest.fixture
def prove(doctor, venv, computer, monkeypatch):
    computer.driver(H100)
    venv.unpack(*TORCH)

    def prove(faults="", *words, target=(), **options):
        monkeypatch.setenv("FAKE_TORCH", faults)
        return doctor("--run", *words, target=target, **options)

    return prove


def statuses(result):
    return {(e["job"], e["device"]): e["status"] for e in result.json["run"]["results"]}


def test_every_job_runs_on_each_gpu(prove, venv, computer, monkeypatch):
    venv.unpack(VISION)
    computer.driver(H100, RTX_4090)
    monkeypatch.setenv("FAKE_TORCH_GPUS", "9.0 8.9")
    result = prove("conv2d@cuda:1=raise")
    expected = {(job, f"cuda:{n}"): "ok" for job in (*TORCH_JOBS, "nms") for n in (0, 1)}
    assert statuses(result) == {**expected, ("convolution", "cuda:1"): "failed"}
    found = finding(result, "run-failed")
    assert found["message"] == "torch's convolution failed on cuda:1: RuntimeError: no kernel image"
    assert (result.code, found["gpu"]) == (1, "sm_89")


@pytest.mark.parametrize(
    ("fault", "verdict", "codes", "said"),
    [
        ("matmul@cuda:0=crash", "fails", {"run-crashed", "run-disagrees"}, "ended with SIGKILL"),
        ("matmul@cuda:0=wrong", "fails", {"run-failed", "run-disagrees"}, "differs from the CPU"),
        ("attention@cuda:0=nan", "fails", {"run-failed", "run-disagrees"}, "differs from the CPU"),
        ("prod@cuda:0=raise", "degraded", {"run-failed", "run-disagrees"}, "no kernel image"),
        ("matmul@cuda:0=full", "unknown", {"gpu-busy"}, "out of memory"),
    ],
)
def test_a_fault_is_a_finding_and_the_other_jobs_go_on(prove, fault, verdict, codes, said):
    result = prove(fault)
    assert (result.json["run"]["predicted"], result.json["verdict"]) == ("runs", verdict)
    assert alarms(result) == codes
    assert said in result.stdout
    assert list(statuses(result).values()).count("ok") == 3


def test_a_hang_is_cut_short(prove):
    result = prove("matmul@cuda:0=hang", "--run-timeout", "0.5")
    assert (result.code, alarms(result)) == (3, {"run-timeout"})


def test_an_import_that_crashes_is_laid_at_torchs_door_once(prove, venv):
    venv.unpack(VISION)
    result = prove("import@cpu=crash")
    assert statuses(result) == {("start-up", None): "crashed"}
    assert finding(result, "run-crashed")["package"] == "torch"


@pytest.mark.slow
def test_a_predicted_fault_that_shows_is_no_disagreement(prove, venv):
    venv.unpack(stack.torchvision("0.25.0", "cu128", torch="2.10.0", files=NMS))
    assert alarms(prove("nms@cuda:0=raise")) == {"abi-mismatch", "run-failed"}
    result = prove()
    assert (result.code, alarms(result)) == (1, {"abi-mismatch", "run-disagrees"})


@pytest.mark.slow
def test_another_extension_is_imported(prove, venv):
    broken = {"ops/__init__.py": "raise ImportError('undefined symbol: x')\n"}
    venv.unpack(stack.extension("ops", "1", "cu130", torch="2.11.0"))
    assert statuses(prove().ok())["import", None] == "loaded"
    venv.unpack(stack.extension("ops", "1", "cu130", torch="2.11.0", files=broken))
    assert finding(prove(), "run-failed")["package"] == "ops"


def test_a_gpu_that_is_not_here_is_not_proven(prove):
    result = prove(target=["--gpu", "RTX 4090", "--driver", "580.95.05"])
    assert (result.code, alarms(result)) == (3, {"not-run"})
    assert {device for _, device in statuses(result)} == {"cpu"}


def test_a_torch_in_the_current_folder_is_not_the_one_tried(prove, tmp_path):
    (tmp_path / "torch.py").write_text("raise SystemExit(1)\n")
    assert "torch  matmul                        cuda:0  ok\n" in prove(json=False).ok().stdout


class TestInstall:
    @pytest.fixture
    def install(self, gpupip, venv, index, computer, monkeypatch):
        computer.driver(H100)
        venv.unpack(*TORCH)
        index.add(VISION)

        def install(faults, *words):
            monkeypatch.setenv("FAKE_TORCH", faults)
            return gpupip("install", "torchvision", "--python", venv.root, "--json", *words)

        return install

    @pytest.mark.slow
    def test_the_short_form_leaves_out_what_programs_can_do_without(self, install):
        assert install("prod@cuda:0=crash").ok().json["verified"] is True

    @pytest.mark.slow
    def test_a_failure_exits_1_with_the_way_back(self, install, venv):
        result = install("nms@cuda:0=wrong")
        assert (result.code, result.json["verified"]) == (1, False)
        run("sh", "-c", *result.json["undo"]).ok()
        assert "torchvision" not in venv.installed()

    @pytest.mark.slow
    def test_no_verify_skips_it(self, install):
        assert install("import@cpu=crash", "--no-verify").ok().json["verified"] is None


@pytest.mark.skipif(find_spec("torch") is None, reason="torch is not installed beside pytest")
def test_the_jobs_pass_with_a_real_torch(doctor):
    result = doctor("--run", target=["--cpu"], python=sys.executable)
    assert [statuses(result)[job, "cpu"] for job in TORCH_JOBS] == ["ok"] * 4
