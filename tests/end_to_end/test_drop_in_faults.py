"""An install that is killed, raced or fed hostile text leaves nothing that a rerun cannot mend."""

import os
import subprocess
import sys
import tempfile
import threading
from pathlib import Path

import pytest

from gpupip import locks
from gpupip.installer import apply, placement
from gpupip.progress import SILENT, Progress
from tests.installer.plans import mismatches
from tests.support import stack
from tests.support.cli import GPUPIP, run
from tests.support.wheels import HOST, wheel
from tests.support.world import H100, H100_570

pytestmark = pytest.mark.skipif(HOST != "linux_x86_64", reason="the stack here is x86 Linux's")

OLD = [stack.torch("2.11.0", "cu130"), stack.torchvision("0.26.0", "cu130", torch="2.11.0")]
NEW = [stack.torch("2.10.0", "cu128"), stack.torchvision("0.25.0", "cu128", torch="2.10.0")]
OLD, NEW = [*OLD, *stack.runtime("cu130")], [*NEW, *stack.runtime("cu128")]

# Dies, with no chance to clean up, before the first audited event that matches.
DYING = """
import os, re, sys
from gpupip.cli.main import main
def die(event, arguments):
    if event.startswith(("os.", "subprocess.")) and re.search(sys.argv[1], f"{event} {arguments}"):
        os._exit(9)
sys.addaudithook(die)
main(sys.argv[2:])
"""


@pytest.fixture
def wrong(make_venv, index, uv, monkeypatch):
    """A venv with a CUDA 13 stack, which driver 570 cannot run."""
    index.add(*OLD, *NEW)
    Path("tmp").mkdir()
    monkeypatch.setenv("TMPDIR", os.path.abspath("tmp"))
    monkeypatch.setattr(tempfile, "tempdir", None)
    return make_venv(None).unpack(*OLD)


def command(venv):
    return "install", "torch", *H100_570, "--python", str(venv.root)


def assert_moved(venv):
    assert all(map(venv.holds, NEW)) and mismatches(venv.site_packages) == []
    assert len(list(venv.site_packages.glob("*.dist-info"))) == len(NEW)
    assert not [*venv.site_packages.glob("~*"), *venv.site_packages.glob(".gpupip*")]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("moment", "untouched"),
    [
        (r"subprocess.Popen .*--link-mode", True),
        (r"os.rename .*unfinished", True),
        (r"os.remove .*nvidia_cuda_runtime-.*/METADATA", False),
        (r"subprocess.Popen .*--reinstall", False),
        (r"os.rename .*dist-info/\.RECORD", False),
        (r"os.remove .*/\.gpupip-unfinished", False),
    ],
    ids=["downloading", "journal", "removing", "before uv", "after uv", "finishing"],
)
def test_a_kill_at_any_stage(gpupip, wrong, moment, untouched):
    assert run(sys.executable, "-c", DYING, moment, *command(wrong)).code == 9
    assert all(map(wrong.holds, OLD)) == untouched
    gpupip(*command(wrong)).ok()
    assert_moved(wrong)
    assert not list(Path("tmp").glob("gpupip-*/"))


@pytest.mark.slow
@pytest.mark.parametrize("vision", ["old", "gone"])
def test_ctrl_c_between_torch_and_its_companion(gpupip, wrong, monkeypatch, vision):
    place = placement.place_wheels

    def stop_after_torch(wheels, *rest):
        place([each for each in wheels if each.change.name != "torchvision"], *rest)
        (wrong.site_packages / "~orch").mkdir()  # pip had not yet deleted the old files
        if vision == "gone":
            wrong.uv("uninstall", "torchvision").ok()
        raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr(placement, "place_wheels", stop_after_torch)
        stopped = gpupip(*command(wrong))
    assert stopped.code == 130 and apply.REPAIR in stopped.stderr
    gpupip("install", wheel("unrelated").write("."), "--python", wrong.root).ok()
    wrong.uv("uninstall", "unrelated").ok()

    gpupip(*command(wrong)).ok()
    assert_moved(wrong)
    assert not list(wrong.site_packages.glob("torchvision-*/REQUESTED"))


@pytest.mark.slow
def test_a_second_gpupip_plans_only_when_the_first_is_done(wrong, index):
    words = [*GPUPIP, "install", "torch", *H100, "--python", str(wrong.root)]
    with locks.folder_lock(Path(os.path.realpath(wrong.site_packages)), SILENT):
        second = subprocess.Popen(words, stderr=subprocess.PIPE, text=True)
        assert any("waiting for another gpupip" in line for line in second.stderr)
        wrong.uv("uninstall", *wrong.installed()).ok()
        wrong.unpack(*NEW)
    with second:
        assert "nothing to do" in second.stderr.read()
    assert second.returncode == 0 and all(map(wrong.holds, NEW))


def test_the_lock_holds_while_a_target_folder_is_being_made(wrong):
    folder, order = Path("out").absolute(), []

    class Watching(Progress):
        def task(self, *args, **options):
            order.append("waits")
            waiting.set()
            return super().task(*args, **options)

    def second():
        with locks.folder_lock(folder, Watching()):
            order.append("second")
        waiting.set()

    waiting, thread = threading.Event(), threading.Thread(target=second)
    with locks.folder_lock(folder, Progress()):
        folder.mkdir()
        thread.start()
        waiting.wait()
        order.append("first")
    thread.join()
    assert order == ["waits", "first", "second"]


def test_a_wrong_hash_changes_nothing(gpupip, wrong, index):
    index.put(f"/files/{NEW[2].filename}", stack.runtime("cu128", files={"extra": ""})[0].data)
    result = gpupip(*command(wrong), "--json")
    assert (result.code, result.codes) == (1, {"hash-mismatch"}) and NEW[
        2
    ].filename in result.stderr
    assert all(map(wrong.holds, OLD)) and not list(wrong.site_packages.glob(".gpupip*"))


def test_a_requirement_from_an_index_cannot_become_an_option(gpupip, wrong, index):
    index.add(wheel("app", requires=["x @ --find-links=nowhere+file:#subdirectory=a"]))
    result = gpupip("install", "app", "--python", wrong.root)
    assert result.code == 2 and "which is not a URL" in result.stderr


def test_a_report_that_cannot_be_written_is_refused_first(gpupip, wrong):
    assert gpupip(*command(wrong), "--report", "absent/report.json").code == 2
    assert all(map(wrong.holds, OLD))
