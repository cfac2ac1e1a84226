"""gpupip wherever people type pip, with pip 23.2, the newest pip and uv doing the work.

Starting pip is what a test costs, so one install makes several points at once.
"""

import json
import os
import re
import shutil
import ssl
import subprocess
import sys
from pathlib import Path

import pytest

from tests.installer.plans import mismatches
from tests.support import stack
from tests.support.cli import GPUPIP, run
from tests.support.indexes import Index
from tests.support.servers import Server
from tests.support.venvs import NEWEST, OLDEST
from tests.support.wheels import sdist, source_tree, wheel
from tests.support.world import H100, H100_570, RTX_5090

TOOLS = pytest.mark.parametrize("tool", [NEWEST, OLDEST, "uv"])


@pytest.fixture
def env_for(make_venv, uv):
    """A venv with that pip. One for uv has none, so that gpupip takes uv by itself."""
    return lambda tool="uv": make_venv(None if tool == "uv" else tool)


@pytest.fixture
def install(gpupip):
    return lambda venv, *words: gpupip("install", "--python", venv.root, *words)


def installer_of(venv, name):
    return next(venv.site_packages.glob(f"{name}-*/INSTALLER")).read_text().strip()


@pytest.mark.slow
@TOOLS
def test_a_whole_project(world, env_for, install, git, tool):
    trainer = ["kernels[gpu]", "pywin32; os_name == 'nt'"]
    world.index.add(
        wheel("trainer", "1.0", requires=trainer),
        wheel("trainer", "1.1", requires=["torch>=2.16"]),  # too new for this driver
        wheel("kernels", requires=["torchvision; extra == 'gpu'", "absent; extra == 'docs'"]),
        *(wheel("held", version) for version in ("1.0", "2.0")),
        remote := wheel("remote"),
    )
    source_tree("app", "app", requires=["trainer; extra == 'train'"])  # only a build tells
    repository = source_tree(Path("repo").absolute(), "tracked", requires=["held"])
    for words in ("init -q", "add .", "-c user.name=a -c user.email=a@example.com commit -qm a"):
        run(git, *words.split(), cwd=repository).ok()
    lines = ["-c constraints.txt", "-e ./app[train]", wheel("local").write("wheels")]
    lines += [f"remote @ {world.index.file_url(remote)}", f"git+{repository.as_uri()}"]
    Path("requirements.txt").write_text("".join(f"{line}\n" for line in lines))
    Path("constraints.txt").write_text("held<2\n")
    venv = env_for(tool)

    result = install(venv, "-r", "requirements.txt", *H100_570).ok()

    assert venv.holds(world.dist("torch", "2.14.1+cu126"))
    assert venv.holds(world.dist("torchvision", "0.29.1+cu126"))
    expected = dict.fromkeys(["app", "trainer", "held", "local", "remote", "tracked"], "1.0")
    assert expected.items() <= venv.installed().items()
    assert re.search(r"warning: trainer is held at 1\.0: trainer 1\.1 requires", result.stderr)
    assert installer_of(venv, "torch") == ("uv" if tool == "uv" else "pip")
    direct = {path.parent.name.split("-")[0] for path in venv.site_packages.glob("*/direct_url*")}
    assert direct == {"app", "local", "remote", "tracked"}


@pytest.mark.slow
@TOOLS
def test_an_override_in_the_project_moves_a_notebooks_stack(world, env_for, install, tool):
    world.index.add(wheel("robot", "1.1", requires=["torch==2.5.1", "torchvision==0.20.1"]))
    old = [("torch", "2.5.1"), ("torchvision", "0.20.1"), ("torchaudio", "2.5.1")]
    venv = env_for(tool).unpack(*(world.dist(*each) for each in old), *stack.runtime("cu124"))
    before = venv.installed()

    refusal = install(venv, "robot", *RTX_5090)
    assert refusal.code == 1 and "robot 1.1 requires torch==2.5.1" in refusal.stderr
    assert venv.installed() == before

    overrides = re.findall(r'--override "([^"]+)"', refusal.stderr)
    Path("pyproject.toml").write_text(f"[tool.gpupip]\noverride = {json.dumps(overrides)}\n")
    install(venv, "robot", *RTX_5090).ok()
    new = [("torch", "2.7.1"), ("torchvision", "0.22.1"), ("torchaudio", "2.7.1")]
    assert all(venv.holds(world.dist(name, f"{version}+cu128")) for name, version in new)
    assert mismatches(venv.site_packages) == []


@pytest.mark.slow
@TOOLS
def test_a_pasted_nightly_channel_and_other_sources(world, env_for, install, tool):
    nightly = stack.torch("2.17.0.dev20261201+cu130", requires=["filelock"])
    world.torch_index.add("nightly/cu130", nightly, wheel("filelock", "99.0"))
    world.index.add(wheel("both", "1.0"), sdist("both", "2.0"))
    wheel("shelved").write("shelf")
    venv = env_for(tool).unpack(world.dist("torch", "2.16.0+cpu"))
    with Index(wheel("private", "1.0rc1"), json=False, metadata=False) as extra:
        words = ["--pre", "-U", "torch", "private", "shelved", "both", "--only-binary=:all:"]
        words += ["--index-url", world.torch_index.channel_url("nightly/cu130")]
        install(venv, *words, "--extra-index-url", extra.url, "-f", "shelf", *H100).ok()
    assert venv.holds(nightly)
    expected = {"private": "1.0rc1", "shelved": "1.0", "both": "1.0", "filelock": "99.0"}
    assert expected.items() <= venv.installed().items()


@pytest.mark.slow
@TOOLS
def test_a_hashed_wheelhouse_into_a_target_folder(world, env_for, install, tool):
    dists = [stack.torch("2.10.0+cu128"), *stack.runtime("cu128")]
    for dist in (*dists, stack.torch("2.10.0+cu130")):
        dist.write("house")
    lines = (f"{d.name}=={d.version.partition('+')[0]} --hash=sha256:{d.sha256}\n" for d in dists)
    Path("lock.txt").write_text("".join(lines))
    venv = env_for(tool)
    words = ("-r", "lock.txt", "--require-hashes", "--no-index", "-f", "house", "-t", "out")
    install(venv, *words, *H100).ok()
    assert Path("out/torch-2.10.0+cu128.dist-info").is_dir() and mismatches(Path("out")) == []
    assert venv.installed() == {} and world.index.log == world.torch_index.log == []


@pytest.mark.slow
@pytest.mark.parametrize("tool", [NEWEST, OLDEST])
def test_the_users_site_packages(world, env_for, install, monkeypatch, tool):
    venv = env_for(tool)
    config = venv.root / "pyvenv.cfg"
    config.write_text(config.read_text().replace("packages = false", "packages = true"))
    monkeypatch.setenv("PYTHONUSERBASE", str(Path("user").absolute()))
    install(venv, "--user", "--no-deps", "-U", "torch==2.10.0+cu126", *H100).ok()
    assert list(Path("user").rglob("torch-2.10.0+cu126.dist-info")) and venv.installed() == {}


@pytest.fixture(scope="module")
def certificate(tmp_path_factory):
    """An authority's file, and a server's context with a certificate from it for loopback."""
    openssl = shutil.which("openssl") or pytest.skip("openssl is not installed")
    folder = tmp_path_factory.mktemp("tls")
    new = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:prime256v1 -nodes -days 2"
    for words in (
        "-subj /CN=authority -keyout ca.key -out ca.pem -addext keyUsage=keyCertSign",
        "-subj /CN=mirror -keyout own.key -out own.pem -CA ca.pem -CAkey ca.key"
        " -addext subjectAltName=IP:127.0.0.1 -addext basicConstraints=CA:FALSE",
    ):
        if run(openssl, *f"{new} {words}".split(), cwd=folder).code:
            pytest.skip("openssl is older than 3.0")
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(folder / "own.pem", folder / "own.key")
    return folder / "ca.pem", context


def company_packages():
    """The sdist makes pip or uv itself go to the index, for its build requirement."""
    built = sdist("inhouse", build_requires=["backend"], requires=["torch"])
    return stack.torch("2.10.0", "cu128"), *stack.runtime("cu128"), built, wheel("backend")


@pytest.mark.slow
@TOOLS
def test_a_mirror_with_its_own_authority_and_a_login(env_for, install, pip_conf, certificate, tool):
    netrc = Path.home() / ".netrc"
    netrc.write_text("machine 127.0.0.1 login me password s3cret\n")
    netrc.chmod(0o600)
    os.environ.pop("PIP_CERT", None)
    for variable in ("REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE"):  # pip lets these outrank its cert
        os.environ.pop(variable, None)
    venv = env_for(tool)
    with Index(*company_packages(), tls=certificate[1], auth=("me", "s3cret")) as mirror:
        pip_conf.write_text(f"[global]\nindex-url = {mirror.url}\ncert = {certificate[0]}\n")
        result = install(venv, "inhouse", *H100).ok()
    assert {"inhouse", "torch"} < venv.installed().keys() and mirror.requests("backend.*whl")
    assert "s3cret" not in result.stdout + result.stderr


@pytest.mark.slow
@pytest.mark.parametrize("tool", [OLDEST, "uv"])
def test_an_index_behind_a_proxy(env_for, install, monkeypatch, tool):
    venv = env_for(tool)
    with Index(*company_packages()) as mirror, Server() as proxy:

        def forward(request):
            request.path = request.path.removeprefix("http://mirror.test")
            return mirror.answer(request)

        proxy.hooks.append(forward)
        monkeypatch.setenv("PIP_INDEX_URL", "http://mirror.test/simple")
        monkeypatch.setenv("PIP_TRUSTED_HOST", "mirror.test")
        install(venv, "inhouse", "--proxy", proxy.origin, *H100).ok()
    assert {"inhouse", "torch"} < venv.installed().keys() and proxy.requests("backend.*whl")


def test_a_mirror_that_only_uv_was_told_of(world, env_for, install, monkeypatch):
    monkeypatch.delenv("PIP_INDEX_URL")
    monkeypatch.setenv("UV_DEFAULT_INDEX", f"company={world.index.url}")
    install(venv := env_for(), "filelock").ok()
    assert venv.installed() == {"filelock": "3.20.0"}


def test_the_size_is_known_though_the_pytorch_index_lists_none(world, env_for, install):
    words = ("torch==2.14.1+cu126", "--no-deps", *H100, "--dry-run", "--json")
    size = install(env_for(), *words).ok().json["download_bytes"]
    assert size == len(world.dist("torch", "2.14.1+cu126").data)


@pytest.mark.slow
def test_a_notebook_is_asked_nothing_and_told_to_restart(world, env_for, monkeypatch):
    monkeypatch.setenv("JPY_PARENT_PID", "1")
    venv = env_for().unpack(world.dist("torch", "2.7.1+cpu"))
    words = [*GPUPIP, "install", "torch", *H100, "--python", str(venv.root)]
    ours, theirs = os.openpty()  # which is how Jupyter runs a command
    with open(ours, "rb", buffering=0) as screen:
        with open(theirs, "wb") as terminal:
            subprocess.run(words, stdin=terminal, stderr=terminal, check=True, timeout=300)
        assert b"restart the kernel" in screen.read(4096)


class TestWithoutAGpuPackage:
    @pytest.fixture(autouse=True)
    def offered(self, index):
        index.add(
            wheel("numpy", "1.26.4"), wheel("numpy", "2.1.0"), wheel("cv", requires=["numpy"])
        )
        index.add(stack.torch("2.11.0", with_runtime=False))

    @pytest.mark.slow
    def test_it_goes_to_the_oldest_pip_too(self, env_for, install):
        assert "Successfully installed cv-1.0" in install(env_for(OLDEST), "cv").ok().stdout

    @pytest.mark.slow
    def test_numpy_2_is_kept_from_an_old_torch_unless_asked_for(self, env_for, install):
        venv = env_for().unpack(stack.torch("2.2.2", "cu121"))
        assert "numpy 1.26.4, because the installed torch" in install(venv, "cv").ok().stderr
        assert venv.installed()["numpy"] == "1.26.4"
        assert "[harms-installed]" in install(venv, "numpy>=2").ok().stderr
        assert venv.installed()["numpy"] == "2.1.0"

    @pytest.mark.slow
    @pytest.mark.skipif(os.name == "nt", reason="there is no /dev/stdin")
    def test_requirements_from_a_pipe_are_not_lost(self, venv):
        run(*GPUPIP, "install", "--python", venv.root, "-r", "/dev/stdin", stdin="numpy<2\n").ok()
        assert venv.installed() == {"numpy": "1.26.4"}

    @pytest.mark.slow
    def test_a_project_that_needs_torch_only_to_build_gets_the_installed_one(
        self, venv, install, index
    ):
        index.add(own := stack.torch("2.10.0", with_runtime=False))
        note = Path("built-with").absolute()
        code = f"import torch; open({str(note)!r}, 'w').write(torch.__version__)"
        source_tree("ops", "ops", build_requires=["torch"], on_build=code)
        assert "ops needs torch to build" in install(venv.unpack(own), "./ops").ok().stderr
        assert note.read_text() == "2.10.0+cu128"

    def test_a_pip_that_gets_further_cannot_bring_in_torch(self, venv, install, index):
        index.add(wheel("app", requires=["torch"]))
        index.fail("/simple/app/", 404, times=1)
        result = install(venv, "app")
        assert result.code == 1 and "(constraint) torch<0" in result.stdout
        assert venv.installed() == {}

    def test_what_only_pip_could_resolve_is_not_said_to_run(self, venv, install, index):
        index.add(wheel("app"))
        index.fail("/simple/app/", 404, times=1)
        result = install(venv, "app", "--json").ok()
        assert (result.json["verdict"], result.codes) == ("unknown", {"not-judged"})
        assert venv.installed() == {"app": "1.0"}


@pytest.mark.slow
@pytest.mark.parametrize("variable", ["VIRTUAL_ENV", "CONDA_PREFIX"])
def test_from_pipx_it_installs_into_the_active_environment(world, env_for, make_venv, variable):
    tool, active = make_venv(None), env_for()
    (tool.root / "pipx_metadata.json").write_text("{}")
    (tool.site_packages / "gpupip.pth").write_text("\n".join(map(os.path.abspath, sys.path)))
    tool.run("-m", "gpupip", "install", "torch", *H100, env={variable: active.root}).ok()
    assert active.holds(world.dist("torch", "2.16.0")) and tool.installed() == {}
