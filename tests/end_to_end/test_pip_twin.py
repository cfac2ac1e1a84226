"""Awkward requests go through the oldest pip, the newest pip and gpupip, which must agree.

Every build here runs on the target, so gpupip has no reason to choose otherwise than pip.
"""

import json
import re
import shlex
from dataclasses import dataclass, field
from pathlib import Path

import pytest

from gpupip.environment.journal import FILE_NAME as JOURNAL
from tests.support import stack
from tests.support.cli import run
from tests.support.indexes import Index
from tests.support.venvs import NEWEST, OLDEST, PIPS
from tests.support.wheels import sdist, source_tree, wheel
from tests.support.world import H100

OLD_TORCH, TORCH = (stack.torch(each, "cu128") for each in ("2.9.0", "2.10.0"))
RUNTIME = stack.runtime("cu128")[0]
LIB_1, LIB_2 = wheel("lib", "1.0"), wheel("lib", "2.0")
APP = wheel("app", requires=["torch", "lib", "beta; extra == 'new-ui'"])
UNLISTED = wheel("lib", "1.5")
LISTED = (
    *(OLD_TORCH, TORCH, RUNTIME, LIB_1, LIB_2, APP),
    wheel("lib", "3.0b1"),
    wheel("beta", "1.0b1"),
    wheel("strict", requires=["torch==2.9.0", "lib<2"]),
    wheel("picky", "1.0", requires=["torch"]),
    wheel("picky", "2.0", requires=["torch", "lib>5"]),
    wheel("future", "1.0"),
    wheel("future", "2.0", requires_python=">=4"),
    wheel("pulled", "1.0"),
    wheel("both", "1.0"),
    sdist("both", "2.0"),
    sdist("ext", requires=["torch"], static=False),
    sdist("broken", requires=["torch"], on_build="raise SystemExit(1)"),
)
STACK = (TORCH, RUNTIME)


@dataclass
class Case:
    """``{index}`` in the words or the files is the index's origin."""

    words: str
    fails: int = 0
    """gpupip's exit code, where pip fails. It has 2 for bad usage, for which pip has 1 or 2."""
    files: dict = field(default_factory=dict)
    installed: tuple = ()
    env: dict = field(default_factory=dict)
    pips: tuple = PIPS
    installers: tuple = (None,)
    """The pips that gpupip drives. None is uv, which costs a tenth as much."""


def recent(*args, **options):
    """A request that the oldest pip cannot read."""
    return Case(*args, pips=(NEWEST,), **options)


def hashed(*dists):
    return "".join(f"{d.name}=={d.version} --hash=sha256:{d.sha256}\n" for d in dists)


def locked(dist, place="url", more="", digest=None):
    address = f"{{index}}/files/{dist.filename}" if place == "url" else f"house/{dist.filename}"
    return (
        f'[[packages]]\nname = "{dist.name}"\nversion = "{dist.version}"\n{more}\n'
        f'wheels = [{{{place} = "{address}", hashes = {{sha256 = "{digest or dist.sha256}"}}}}]\n'
    )


def lock(*tables, head=""):
    tables = (*map(locked, STACK), *tables)
    return {"pylock.toml": f'lock-version = "1.0"\ncreated-by = "x"\n{head}\n' + "".join(tables)}


def requirements(text, **others):
    return {"r.txt": text, **{f"{name}.txt": each for name, each in others.items()}}


FOLDER = '[[packages]]\nname = "proj"\ndirectory = {path = "proj", editable = true}\n'
CHECKOUT = (
    '[[packages]]\nname = "proj"\nvcs = {type = "git", path = "proj", commit-id = "{commit}"}\n'
)
GROUPS = '[dependency-groups]\ngpu = ["torch<2.10"]\nall = ["lib", {include-group = "gpu"}]\n'
OLD = (OLD_TORCH, RUNTIME, LIB_1)

CASES = {
    "spelling": Case("'TORCH (>=2.9, !=2.10.*)' 'App[new-ui,absent]'"),
    "markers": Case("torch \"lib<2; os_name != 'x'\" \"absent; python_version < '3'\""),
    "named twice": Case("'torch>=2.9' 'torch<2.10' 'lib~=1.0' lib===1.0"),
    "backtracking": Case("picky"),
    "conflict": Case("strict 'lib>=2'", 1),
    "no such project": Case("torch absent", 1),
    "bad requirement": Case("torch=2.10", 2),
    "no deps": Case("app torch --no-deps"),
    "yanked": Case("torch pulled"),
    "yanked and pinned": Case("torch pulled==2.0"),
    "requires python": Case("torch future"),
    "ignoring requires python": Case("torch future --ignore-requires-python", installers=(OLDEST,)),
    "kept": Case("app", installed=OLD),
    "upgraded alone": Case("-U app lib", installed=OLD),
    "upgraded eagerly": Case("-U --upgrade-strategy eager app", installed=OLD),
    "downgraded": Case("strict", installed=(*STACK, LIB_2)),
    "reinstalled": Case("--force app", installed=OLD),
    "dry run": Case("--dry-run -U torch", installed=OLD),
    "constraint": Case("app -c r.txt", files=requirements("torch<2.10\nlib==1.0\nabsent==1\n")),
    "constraint from a variable": Case(
        "app", files=requirements("lib<2\n"), env={"PIP_CONSTRAINT": "r.txt"}
    ),
    "includes and variables": Case(
        "-r r.txt",
        files=requirements("-r a.txt\n-c b.txt", a="torch==\\\n${V} # why\nlib", b="lib<2"),
        env={"V": "2.9.0"},
    ),
    "missing file": Case("torch -r absent.txt", 2),
    "hashes": Case("-r r.txt", files=requirements(hashed(OLD_TORCH, RUNTIME))),
    "a dependency without a hash": Case("-r r.txt", 1, requirements(hashed(TORCH))),
    "find links": Case("torch 'lib<2' -f house"),
    "no index": Case("torch --no-index -f house", 1),
    "url and path": Case(
        f"'torch @ {{index}}/files/{OLD_TORCH.filename}' house/{UNLISTED.filename}"
    ),
    "only binary": Case("torch both --only-binary :all:"),
    "prefer binary": Case("torch both --prefer-binary"),
    "pre": Case("app --pre"),
    "only a pre-release exists": Case("torch beta 'lib>=2.0b1'"),
    "only final": recent("torch beta --only-final :all:", 1),
    "only final beats a specifier": recent("torch 'lib>=2.0b1' --only-final lib"),
    "only final but one": recent("torch lib beta --only-final :all: --all-releases beta"),
    "all releases but one": recent("torch lib beta --all-releases :all: --only-final lib"),
    "only final in a file": recent("-r r.txt", 1, requirements("--only-final beta\ntorch\nbeta")),
    "all releases in a file": recent("-r r.txt", files=requirements("--all-releases lib\napp")),
    "only final from a variable": recent("torch beta", 1, env={"PIP_ONLY_FINAL": ":all:"}),
    "pre and only final": recent("torch --pre --only-final lib", 2),
    "group": recent("--group all", files={"pyproject.toml": GROUPS}),
    "no isolation": Case("ext --no-build-isolation", installers=(*PIPS, None)),
    "no isolation for an editable": Case(
        "-e ./proj --no-build-isolation", installed=STACK, installers=(NEWEST,), pips=(NEWEST,)
    ),
    "no isolation and a failed build": recent(
        "broken --no-build-isolation", 1, installed=STACK, installers=(NEWEST,)
    ),
    "no isolation and build constraints": recent(
        "ext --no-build-isolation --build-constraint r.txt", 2, requirements("")
    ),
    "lock with no index": recent("-r pylock.toml --no-index", files=lock(locked(UNLISTED, "path"))),
    "lock that lacks a dependency": recent("-r pylock.toml", 1, lock(locked(APP))),
    "lock and an unlocked name": recent("-r pylock.toml lib", 1, lock()),
    "lock with a wrong hash": recent("-r pylock.toml", 1, lock(locked(LIB_1, digest="0" * 64))),
    "lock for another python": recent("-r pylock.toml", 2, lock(head='requires-python = "<3"')),
    "lock with an extra": recent(
        "-r pylock.toml[x]",
        files=lock(locked(LIB_1, more="marker = \"'x' in extras\""), head='extras = ["x"]'),
    ),
    "lock with a group": recent(
        "--group pylock.toml:g",
        files=lock(
            locked(LIB_1, more="marker = \"'g' in dependency_groups\""),
            locked(APP, more="marker = \"'d' in dependency_groups\""),
            head='dependency-groups = ["g"]\ndefault-groups = ["d"]',
        ),
    ),
    "lock at a url": recent("-r {index}/pylock.toml --no-index", files=lock()),
    "lock with a folder": recent("-r pylock.toml --no-require-hashes", files=lock(FOLDER)),
    "lock with a checkout": recent("-r pylock.toml --no-require-hashes", files=lock(CHECKOUT)),
}


@pytest.fixture(scope="module")
def listed():
    with Index(*LISTED) as index:
        index.add(wheel("pulled", "2.0"), yanked="broken")
        yield index


@pytest.fixture
def lay_out(listed, monkeypatch, git):
    """Writes a case's files, and returns its words."""

    def commit(version):
        source_tree("proj", "proj", version, requires=["torch"])
        for words in ("init -q", "add .", "-c user.name=a -c user.email=a@example.com commit -m a"):
            run(git, *words.split(), cwd="proj").ok()
        return run(git, "rev-parse", "HEAD", cwd="proj").stdout.strip()

    def lay_out(case):
        UNLISTED.write("house")
        source_tree("proj", "proj", requires=["torch"])
        for name, text in case.files.items():
            if "{commit}" in text:
                text = text.replace("{commit}", commit("1.0"))
                commit("2.0")
            text = text.replace("{index}", listed.origin)
            Path(name).write_text(text)
            listed.put(f"/{name}", text.encode())
        for name, value in {"PIP_INDEX_URL": listed.url, **case.env}.items():
            monkeypatch.setenv(name, value)
        return [*shlex.split(case.words.replace("{index}", listed.origin)), "--no-compile"]

    return lay_out


def state(venv):
    """The versions, and for what was named by its place, what kind of place that is."""
    origins = {}
    for path in venv.site_packages.glob("*/direct_url.json"):
        record = json.loads(path.read_text())
        origins[path.parent.name] = (record.keys(), record.get("dir_info", {}).get("editable"))
    return venv.installed(), origins


@pytest.mark.slow
@pytest.mark.parametrize("name", CASES, ids=lambda name: re.sub(r"\W", "_", name))
def test_gpupip_does_what_pip_does(name, lay_out, make_venv, gpupip, uv):
    case = CASES[name]
    words, states = lay_out(case), []
    for pip in case.pips:
        venv = make_venv(pip).unpack(*case.installed)
        result = venv.pip("install", *words)
        assert result.code == min(case.fails, 1), result
        states.append(state(venv))
    for installer in case.installers:
        venv = make_venv(installer).unpack(*case.installed)
        result = gpupip("install", "--python", venv.root, *words, *H100, "--yes")
        assert result.code == case.fails, result
        assert "no GPU package" not in result.stderr
        assert states == [state(venv)] * len(states), result
        assert not (venv.site_packages / JOURNAL).exists()


@pytest.mark.slow
def test_pre_is_not_advised_where_it_would_be_refused(world, gpupip):
    world.index.add(stack.torch("2.17.0rc1", "cu128"))
    result = gpupip("resolve", "torch>2.16.0", "--only-final", ":all:", *H100)
    assert result.code == 1 and "--only-final rules out" in result.stderr, result
    assert "--pre" not in result.stderr


@pytest.mark.slow
def test_a_locked_folder_needs_no_hash_though_pip_wants_one(lay_out, make_venv, gpupip, uv):
    words, venv = lay_out(Case("-r pylock.toml", files=lock(FOLDER))), make_venv(None)
    gpupip("install", "--python", venv.root, *words, *H100).ok()
    assert venv.installed().keys() == {"proj", "torch", RUNTIME.name}
