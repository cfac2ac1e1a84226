"""uv keeps what gpupip has verified, and links it into every environment that wants it."""

import os
import shutil
from contextlib import closing
from pathlib import Path

import pytest

from gpupip.binaries import contents
from gpupip.binaries.archive import Unpacked, Zip
from gpupip.binaries.blobs import LocalFile
from gpupip.index_scrapers import wheel_store
from tests.support import frameworks, stack
from tests.support.cli import run
from tests.support.servers import Response
from tests.support.wheels import HOST, wheel
from tests.support.world import H100

pytestmark = pytest.mark.skipif(HOST != "linux_x86_64", reason="the stack here is x86 Linux's")

TORCH = stack.torch("2.10.0", "cu128")
LIBRARY = "torch/lib/libtorch_cuda.so"


@pytest.fixture
def install(gpupip, index, make_venv, uv, monkeypatch):
    index.add(TORCH, *stack.runtime("cu128"))
    monkeypatch.setenv("UV_CACHE_DIR", os.path.abspath("uv-cache"))

    def install(*words, venv=None):
        venv = venv or make_venv(None)
        gpupip("install", "torch", *words, *H100, "--python", venv.root).ok()
        assert venv.holds(TORCH)
        return venv

    return install


def is_uvs(request, name=""):
    return request.headers["User-Agent"].startswith("uv/") and f"/{name}" in request.path


def unpacked_copies():
    return list(Path("uv-cache").glob(f"archive-*/*/{LIBRARY}"))


def test_a_second_environment_shares_the_files_of_the_first(install, index, monkeypatch):
    first = install()
    index.log.clear()
    monkeypatch.delattr(wheel_store, "file_digest")
    second = install()
    assert (first.site_packages / LIBRARY).samefile(second.site_packages / LIBRARY)
    assert len(unpacked_copies()) == 1 and not index.requests(r"\.whl$")
    assert "torch==2.10.0" in second.uv("freeze").ok().stdout.split()


def stored_wheels():
    return list(Path(os.environ["GPUPIP_CACHE_DIR"]).glob("wheels-*/*/*.whl"))


def test_uv_downloads_each_wheel_and_none_is_stored_twice(install, index):
    index.add(frameworks.native("ops", "1.0", {"ops/cuda_ops.so": frameworks.library()}))
    install("ops")
    whole = [
        each for each in index.requests(r"\.whl$") if each.method == "GET" and each.status == 200
    ]
    assert {each.headers["User-Agent"].partition("/")[0] for each in whole} == {"uv"}
    assert len(whole) == len({each.path for each in whole}) and not stored_wheels()


def test_what_uv_has_downloaded_serves_offline(install, index):
    install()
    index.stop()
    install("--offline")


@pytest.mark.slow
def test_a_cleaned_cache_of_uv_is_filled_again(install):
    install()
    run("uv", "cache", "clean").ok()
    install()
    assert len(unpacked_copies()) == 1 and not stored_wheels()


def test_gpupip_downloads_what_uv_fails_to(install, index):
    index.hooks.append(lambda each: Response(500) if is_uvs(each, "torch") else None)
    install()
    assert TORCH.filename in [each.name for each in stored_wheels()]


def test_other_bytes_than_the_index_lists_change_nothing(gpupip, install, index, make_venv):
    other = Response(200, stack.torch("2.10.0", "cu126").data)
    index.hooks.append(
        lambda each: (
            other if each.path.endswith(TORCH.filename) and not each.headers["Range"] else None
        )
    )
    venv = make_venv(None)
    result = gpupip("install", "torch", *H100, "--python", venv.root, "--json")
    assert (result.code, result.codes) == (1, {"hash-mismatch"}), result
    assert venv.installed() == {}


def test_a_login_is_not_given_to_uv(install, index, monkeypatch):
    index.auth = ("user", "secret")
    monkeypatch.setenv("PIP_INDEX_URL", index.url.replace("://", "://user:secret@"))
    install()
    assert not any(is_uvs(each) for each in index.log)


def test_a_wheel_and_its_unpacked_copy_have_one_fingerprint(tmp_path):
    files = {"a/lib.so": b"code", "a-1.0.data/platlib/b.py": b"", "a-1.0.data/scripts/c": b"#!"}
    Path("a.whl").write_bytes(wheel("a", "1.0", files=files).data)
    shutil.unpack_archive("a.whl", "a", "zip")
    with closing(LocalFile(Path("a.whl"))) as blob:
        packed = Zip(blob).fingerprint
    assert Unpacked(Path("a")).fingerprint == packed
    Path("a/a/lib.so").write_bytes(b"edit")
    assert Unpacked(Path("a")).fingerprint != packed


@pytest.mark.slow
def test_an_edit_through_a_link_does_not_reach_the_next_environment(install):
    with (install().site_packages / LIBRARY).open("ab") as file:
        file.write(b"more")
    install()


@pytest.mark.slow
def test_reinstalling_does_not_trust_the_linked_files(install):
    venv = install()
    with (venv.site_packages / LIBRARY).open("r+b") as file:
        file.seek(-4, os.SEEK_END)
        file.write(b"edit")
    install("--force-reinstall", "--yes", venv=venv)


@pytest.mark.slow
def test_what_gpupip_records_stays_out_of_the_cache_of_uv(install):
    first = install()
    cached = {path: path.read_bytes() for path in Path("uv-cache").glob("archive-*/*/*-info/*")}
    install("--force-reinstall", "--yes", venv=install())
    assert cached and cached == {path: path.read_bytes() for path in cached}
    assert [path.parent.name for path in first.site_packages.glob("*/REQUESTED")] == [
        "torch-2.10.0.dist-info"
    ]


def test_without_a_cache_nothing_is_left_in_that_of_uv(install):
    assert not list(install("--no-cache-dir").site_packages.glob(".gpupip*"))
    assert not unpacked_copies()


@pytest.mark.parametrize(("project", "readings"), [("ops", 1), ("triton", 2)])
def test_a_reading_serves_the_installed_copies(install, index, monkeypatch, project, readings):
    """The stack's wheels are read only in part, so the first installed copy is read as well."""
    index.add(frameworks.native("ops", "1.0", {"ops/cuda_ops.so": frameworks.library()}))
    index.add(stack.triton("9.0.0"))
    read, names = contents.read_contents, []

    def counted(archive, name, *rest, **options):
        names.append(name)
        return read(archive, name, *rest, **options)

    monkeypatch.setattr(contents, "read_contents", counted)
    install(project)
    install(project)
    assert names.count(project) == readings
