"""The PyTorch index as a source: named channels, a build's runtime, outages and nightlies."""

import time
from pathlib import Path

import pytest

from tests.support import stack
from tests.support.cli import run
from tests.support.indexes import Index
from tests.support.servers import DROP, STALL, TRUNCATE, Response
from tests.support.venvs import NEWEST, OLDEST
from tests.support.wheels import PYTHON_VERSION, native_tag, sdist, wheel
from tests.support.world import GTX_1080, H100

MI300X = ("--gpu", "MI300X")
NIGHTLY = "2.17.0.dev20261201+cu132"


@pytest.fixture
def resolve(gpupip, venv):
    return lambda *args: gpupip("resolve", *args, "--python", venv.python, "--json")


@pytest.fixture
def install(gpupip, venv):
    return lambda *args: gpupip("install", *args, "--python", venv.python)


def version(result, name="torch"):
    return result.ok().packages[name]["version"]


def codec(number, **options):
    requires = stack.runtime_requirements("cu126")
    return stack.extension("codec", number, "cu126", requires=requires, **options)


class TestNamedChannel:
    @pytest.fixture(params=["index", "extra", "file", "configuration"])
    def naming(self, request, world, monkeypatch):
        url = world.torch_index.channel_url("cu126")
        Path("index.txt").write_text(f"--extra-index-url {url}\n")
        if request.param == "configuration":
            monkeypatch.setenv("PIP_EXTRA_INDEX_URL", url)
        options = {"index": ["-i", url], "extra": ["--extra-index-url", url]}
        return {**options, "file": ["-r", "index.txt"]}.get(request.param, [])

    @pytest.fixture(autouse=True)
    def codecs(self, world):
        world.index.add(codec("1.6.0"))
        world.torch_index.add("cu126", codec("1.6.0+cu126"))

    @pytest.mark.parametrize("asked", ["codec", "codec==1.6.0+cu126"])
    def test_it_serves_every_project(self, resolve, naming, asked):
        assert version(resolve(asked, *naming, *H100), "codec") == "1.6.0+cu126"

    def test_unnamed_it_serves_only_the_stack(self, resolve):
        assert version(resolve("codec", "torch", *GTX_1080), "codec") == "1.6.0"

    @pytest.mark.slow
    def test_as_the_index_it_gives_its_builds_but_not_stale_copies(self, world, install, venv):
        world.index.add(codec("2.0"), wheel("certs", "2026.1"))
        world.torch_index.add("", wheel("certs", "2022.1"))
        channel = ("-i", world.torch_index.channel_url("cu126"))
        install("codec", "certs", *channel, *H100).ok()
        assert {"codec": "1.6.0+cu126", "certs": "2026.1"}.items() <= venv.installed().items()
        install("codec>=2", *channel, *H100).ok()
        assert venv.installed()["codec"] == "2.0"

    @pytest.mark.slow
    def test_constraints_carry_it(self, gpupip, world, naming, make_venv, uv, monkeypatch):
        gpupip("constraints", "codec", *naming, *H100, "-o", "c.txt").ok()
        monkeypatch.delenv("PIP_EXTRA_INDEX_URL", raising=False)
        world.index.add(wheel("codec", "9.0"))
        (venv := make_venv()).uv("install", "-c", "c.txt", "codec").ok()
        assert {"codec": "1.6.0+cu126"}.items() <= venv.installed().items()

    def test_check_judges_its_file(self, gpupip, world):
        world.torch_index.add("cu126", codec("1.7.0+cu126", kernels="sm_70"))
        url = world.torch_index.channel_url("cu126")
        Path("requirements.txt").write_text(f"--extra-index-url {url}\ncodec==1.7.0+cu126\n")
        result = gpupip("check", "requirements.txt", *H100)
        assert result.code == 1
        assert "no-kernel" in result.stdout + result.stderr

    @pytest.mark.parametrize("option", ["--index-url", "--extra-index-url"])
    def test_turned_off_it_is_left_out_with_a_warning(self, resolve, option):
        named = (option, "https://download.pytorch.org/whl/cu126", "--torch-index-url", "none")
        assert "index-outage" in resolve("codec", *named, *H100).ok().codes

    def test_its_outage_is_never_silent(self, world, resolve):
        world.torch_index.fail("", 503)
        url = world.torch_index.channel_url("cu126")
        options = ("--extra-index-url", url, "--retries", "0", *H100)
        assert "index-outage" in resolve("codec", *options).ok().codes
        assert resolve("codec==1.6.0+cu126", *options).code == 3


class TestRuntime:
    TORCH = stack.torch("2.15.0+rocm10.0", requires=["rocm[libraries]>=10", "triton-rocm>=3"])
    GENUINE = (
        sdist("rocm", "10.0.0", static=False, requires=["rocm-sdk-core>=10; extra == 'libraries'"]),
        wheel("rocm-sdk-core", "10.0.0", tag=native_tag(python="py3-none")),
        stack.triton("3.8.0", name="triton-rocm", ptxas=None),
    )
    EXPECTED = {each.name: each.version for each in (TORCH, *GENUINE)}  # noqa: RUF012

    @pytest.fixture(autouse=True)
    def namesakes(self, index, torch_index):
        torch_index.add("rocm10.0", self.TORCH, *self.GENUINE)
        index.add(wheel("rocm", "99.0"), wheel("rocm-sdk-core", "99.0"))
        index.add(stack.torch("2.15.0", "cu132", with_runtime=False))
        index.add(stack.triton("99.0", name="triton-rocm", ptxas=None))

    @pytest.mark.slow
    @pytest.mark.parametrize("option", [None, "--index-url", "--extra-index-url"])
    def test_it_comes_from_the_builds_channel(self, install, venv, torch_index, option):
        named = [option, torch_index.channel_url("rocm10.0")] if option else []
        install("torch", *named, *MI300X).ok()
        assert venv.installed() == self.EXPECTED

    @pytest.mark.slow
    def test_also_where_the_user_names_it_and_no_other_index_has_it(self, install, venv):
        with Index() as empty:
            install("rocm", "torch", "-i", empty.url, *MI300X).ok()
        assert venv.installed() == self.EXPECTED

    @pytest.mark.slow
    def test_also_for_a_torch_that_is_installed(self, install, venv):
        venv.unpack(self.TORCH)
        install("torch", *MI300X).ok()
        assert venv.installed() == self.EXPECTED

    @pytest.mark.slow
    def test_also_where_it_is_named_beside_an_installed_torch(self, install, venv):
        venv.unpack(self.TORCH)
        install("rocm-sdk-core", *MI300X).ok()
        assert venv.installed()["rocm-sdk-core"] == "10.0.0"

    @pytest.mark.slow
    def test_also_where_another_index_has_the_build(self, install, venv):
        with Index(self.TORCH, *self.GENUINE) as vendor:
            options = ("--extra-index-url", vendor.url, "--torch-index-url", "none")
            install("torch", *options, *MI300X, "--allow", "unknown-build").ok()
        assert venv.installed() == self.EXPECTED

    @pytest.mark.parametrize(("fault", "code"), [(403, 1), (503, 3)])
    def test_a_namesake_is_no_stand_in(self, resolve, torch_index, fault, code):
        torch_index.fail("/rocm/$", fault)
        assert resolve("torch", *MI300X, "--retries", "0").code == code

    @pytest.mark.slow
    @pytest.mark.parametrize("tool", [NEWEST, OLDEST, "uv"])
    def test_constraints_carry_it(self, gpupip, make_venv, uv, tool):
        gpupip("constraints", "torch", *MI300X, "-o", "c.txt").ok()
        venv = make_venv(None if tool == "uv" else tool)
        (venv.uv if tool == "uv" else venv.pip)("install", "-c", "c.txt", "torch").ok()
        assert venv.installed() == self.EXPECTED

    @pytest.mark.slow
    def test_constraints_tell_it_from_a_namesake_of_its_version(self, gpupip, index, make_venv):
        index.add(wheel("rocm", "10.0.0"))
        gpupip("constraints", "torch", *MI300X, "-o", "c.txt").ok()
        (venv := make_venv(NEWEST)).pip("install", "-c", "c.txt", "torch").ok()
        assert venv.installed() == self.EXPECTED

    @pytest.mark.slow
    def test_uv_sync_keeps_it(self, gpupip, uv, venv):
        tables = gpupip("constraints", "torch", *MI300X, "--format", "uv").ok().stdout
        Path("pyproject.toml").write_text(
            f'[project]\nname = "app"\nversion = "1"\nrequires-python = "=={PYTHON_VERSION}.*"\n'
            f'dependencies = ["torch"]\n{tables}'
        )
        run(uv, "sync", env={"UV_PROJECT_ENVIRONMENT": venv.python.parent.parent}).ok()
        assert venv.installed() == self.EXPECTED

    @pytest.mark.slow
    def test_intels_comes_from_its_channel_too(self, install, venv, index, torch_index):
        requires = ["intel-sycl-rt", "intel-pti", "triton-xpu"]
        torch_index.add("xpu", stack.torch("2.10.0+xpu", requires=requires))
        for add, number in ((index.add, "99.0"), (lambda *d: torch_index.add("xpu", *d), "3.6")):
            add(wheel("intel-sycl-rt", number), stack.triton(number, name="triton-xpu", ptxas=None))
        index.add(wheel("intel-pti", "1.0"))
        install("torch", "--gpu", "Arc B580").ok()
        expected = {"intel-sycl-rt": "3.6", "triton-xpu": "3.6", "intel-pti": "1.0"}
        assert venv.installed() == {"torch": "2.10.0+xpu", **expected}


class TestRanking:
    @pytest.fixture(autouse=True)
    def newer_cuda(self, world):
        world.torch_index.add("cu134", stack.torch("2.16.0+cu134", with_runtime=False))

    def test_the_users_index_comes_before_a_newer_cuda(self, resolve):
        assert version(resolve("torch", *H100)) == "2.16.0"

    def test_a_named_channel_comes_first(self, resolve, world):
        named = ("--extra-index-url", world.torch_index.channel_url("cu126"))
        assert version(resolve("torch==2.14.1", *named, *H100)) == "2.14.1+cu126"


class TestFileHost:
    @pytest.fixture(autouse=True)
    def second_host(self, world, server):
        world.torch_index.file_host = server.origin
        server.files.update(world.torch_index.files)

    @pytest.mark.slow
    @pytest.mark.parametrize(
        "fault",
        [DROP, TRUNCATE, 403, 503, Response(200, b"<html></html>", {"Content-Type": "text/html"})],
        ids=["drop", "truncate", "403", "503", "web page"],
    )
    def test_the_main_host_stands_in(self, install, venv, world, server, fault):
        server.fail("", fault)
        install("torch", *GTX_1080).ok()
        assert server.log
        assert venv.holds(world.dist("torch", "2.14.1+cu126"))

    def test_with_both_down_it_is_an_outage(self, resolve, world, server):
        server.stop()
        world.torch_index.fail(r"\.whl", 503)
        result = resolve("torch", *GTX_1080, "--retries", "0")
        assert (version(result), "index-outage" in result.codes) == ("2.7.1", True)
        assert resolve("torch>=2.10", *GTX_1080, "--retries", "0").code == 3

    @pytest.mark.slow
    def test_also_if_only_the_download_fails(self, install, venv, world, server):
        for host in (server, world.torch_index):
            host.hooks.append(
                lambda r: DROP if r.path.endswith(".whl") and not r.headers["Range"] else None
            )
        large = stack.torch("2.15.0+cu126", padding=200_000)
        world.torch_index.add("cu126", large)
        assert install("torch>=2.15", *GTX_1080, "--retries", "0").code == 3
        assert venv.installed() == {}
        result = install("torch", *GTX_1080, "--retries", "0").ok()
        assert "the PyTorch index was left out" in result.stderr
        assert venv.holds(world.dist("torch", "2.7.1"))


class TestPatience:
    WINDOWS = ("--platform", "win_amd64", *H100)

    @pytest.mark.slow
    def test_a_slow_index_gets_the_timeout_where_nothing_else_runs(self, resolve, world):
        world.torch_index.hooks.append(lambda r: r.path == "/whl/torch/" and time.sleep(3.3))
        assert version(resolve("torch", *self.WINDOWS, "--retries", "0")) == "2.16.0+cu132"

    def test_it_gets_the_retries_too(self, resolve, world):
        world.torch_index.fail("/whl/torch/", 503, times=3)
        assert version(resolve("torch", *self.WINDOWS)) == "2.16.0+cu132"

    @pytest.mark.slow
    def test_constraints_wait_for_it_beside_a_working_set(self, gpupip, world):
        world.torch_index.fail("/whl/torch/", 503, times=3)
        assert "torch===2.14.1+cu126" in gpupip("constraints", "torch", *GTX_1080).ok().stdout

    @pytest.mark.slow
    def test_beside_a_working_set_it_is_asked_briefly(self, resolve, world):
        world.torch_index.fail("", STALL)
        result = resolve("torch", *H100, "--timeout", "0.5").ok()
        assert "within 0.5 s" in result.json["findings"][-1]["message"]
        assert len(world.torch_index.requests("/whl/torch/")) == 2


class TestNightlies:
    @pytest.fixture(autouse=True)
    def nightlies(self, world):
        triton = stack.triton("3.9.0+git1234", ptxas="12.9.86")
        torch = stack.torch(NIGHTLY, requires=["triton==3.9.0+git1234"])
        world.torch_index.add("nightly/cu132", torch, triton)
        world.torch_index.add("cu132", stack.torch("2.17.0.dev20261101+cu132"))  # a stray one
        world.index.add(wheel("app", "1.0rc1", requires=["torch"]))

    def test_pre_does_not_bring_one(self, resolve):
        assert version(resolve("--pre", "app", *H100)) == "2.16.0"

    def test_its_version_brings_it_with_its_triton(self, resolve):
        assert version(resolve(f"torch=={NIGHTLY}", *H100), "triton") == "3.9.0+git1234"

    def test_its_channel_brings_it(self, resolve, world):
        named = ("--extra-index-url", world.torch_index.channel_url("nightly/cu132"))
        assert version(resolve("--pre", "app", *named, *H100)) == NIGHTLY


@pytest.mark.parametrize(
    ("pin", "target", "code"),
    [
        ("2.16.0+cu134", H100, 0),
        ("2.16.0+cu134", ("--gpu", "GH200", "--driver", "580", "--platform", "linux_aarch64"), 0),
        ("2.15.0+rocm10.0", MI300X, 0),
        ("2.15.0+rocm10.0", ("--gpu", "gfx906"), 1),
        ("2.8.0+cu126", (*GTX_1080, "--platform", "win_amd64"), 0),
    ],
)
def test_a_build_is_judged_by_its_declared_row(gpupip, pin, target, code):
    Path("requirements.txt").write_text(f"torch=={pin}\n")
    assert gpupip("check", "requirements.txt", "--offline", *target).code == code
