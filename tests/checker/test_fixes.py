"""Every fix that check suggests, applied, passes check."""

import random
import re
import shlex
import shutil
import sys
from pathlib import Path

import pytest

from tests.support import stack
from tests.support.cli import run
from tests.support.wheels import HOST, PYTHON_VERSION

WHL = "https://download.pytorch.org/whl"
FILES = [
    "torch==2.1.0\ntorchvision==0.16.0  # images\n",
    "numpy==1.26.4\ntorch==2.5.1\ntorchaudio==2.5.1\ntriton==3.1.0\nnvidia-cudnn-cu12==9.1.0.70\n",
    f"--extra-index-url {WHL}/cu121\ntorch==2.3.1+cu121 ; python_version < '4'\nxformers==0.0.27\n",
    f"-i {WHL}/cpu\ntorch==2.8.0\n",
    "torch==2.11.0\nxformers==0.0.35\n",
    "torch==2.10.0\ntorchaudio\n",
    "torchvision\n",
    "torch\nxformers\n",
    "torchaudio==2.11.0\n",
    "-r base.txt\ntorchvision==0.20.1\n",
    "-c base.txt\ntorch\n",
]
TARGETS = [
    ("--gpu", "RTX 5090", "--driver", "575"),
    ("--gpu", "V100", "--driver", "535"),
    ("--gpu", "A100", "--gpu", "H100", "--driver", "580", "--strict"),
    ("--gpu", "RTX 4090", "--driver", "576.52", "--platform", "win_amd64"),
]


def apply(edits):
    for edit in reversed(edits):
        path = Path(edit["path"])
        lines = path.read_text().splitlines(keepends=True)
        lines[edit["line"] - 1 : edit["end"] - 1] = [edit["text"]]
        path.write_text("".join(lines))


def check(gpupip, name, *options):
    platform = (
        () if "--platform" in options or "--targets" in options else ("--platform", "linux_x86_64")
    )
    return gpupip(
        "check", name, "--offline", "--json", "--python-version", "3.11", *platform, *options
    )


@pytest.mark.parametrize("text", FILES)
def test_the_edits_of_a_requirements_file(gpupip, text):
    mended = 0
    for target in TARGETS:
        Path("base.txt").write_text("torch==2.5.1\n")
        Path("r.txt").write_text(text)
        before = check(gpupip, "r.txt", *target)
        if before.code:
            edits = before.json["findings"][0]["edits"]
            assert edits, before
            apply(edits)
            check(gpupip, "r.txt", *target).ok()
            mended += 1
    assert mended


PINS = {
    "torch": ["==2.1.0", "==2.4.1", "==2.7.1", "==2.10.0", "==2.16.0", "<2.6", ">=2.9", ""],
    "torchvision": ["==0.16.0", "==0.20.1", "==0.25.0", ""],
    "torchaudio": ["==2.1.0", "==2.8.0", "==2.11.1", ""],
    "xformers": ["==0.0.27", "==0.0.31", "==0.0.35", ""],
    "triton": ["==3.1.0", "==3.6.0"],
    "numpy": ["==1.26.4", "==2.2.6"],
    "bitsandbytes": ["==0.46.1"],
}
LAYOUTS = {
    "requirements.txt": "\n".join,
    "pyproject.toml": '[project]\nname = "p"\nversion = "1"\ndependencies = {}\n[tool.uv]\n'.format,
    "install.sh": lambda lines: f"pip install {shlex.join(lines)}\n",
}


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(12))
def test_any_edit_that_is_printed_makes_the_file_pass(gpupip, seed):
    rng = random.Random(seed)
    name, edited = rng.choice([*LAYOUTS]), 0
    for _ in range(20):
        names = ["torch", *rng.sample([*PINS][1:], rng.randint(0, 3))]
        Path(name).write_text(LAYOUTS[name]([each + rng.choice(PINS[each]) for each in names]))
        target, text = rng.choice(TARGETS), Path(name).read_text()
        before = check(gpupip, name, *target)
        offered = [each["edits"] for each in before.json["findings"] if each["edits"]]
        # Offline, a wheel that the matrix lacks stays unknown whatever is changed beside it.
        if offered and before.code == 1 and "unknown-build" not in before.codes:
            apply(offered[0])
            after = check(gpupip, name, *target)
            assert after.code == 0, (text, target, Path(name).read_text(), after.json["findings"])
            edited += 1
        if edited == 2:
            break
    assert edited


@pytest.mark.parametrize(
    ("text", "gpu", "fix"),
    [
        ("torch==2.11.0\ntorchaudio==2.11.1", "H200", "change line 2 to torchaudio==2.11.0"),
        ("torch==2.1.0\ntorchvision==0.16.0", "A100", "add numpy==1.26.4"),
        (
            f"--extra-index-url {WHL}/cu128\ntorch==2.8.0+cu128",
            "GTX 1080 Ti",
            f"change line 1 to --extra-index-url {WHL}/cu126 and line 2 to torch==2.8.0+cu126",
        ),
    ],
)
def test_the_fix_is_the_smallest(gpupip, text, gpu, fix):
    Path("r.txt").write_text(text)
    result = check(gpupip, "r.txt", "--gpu", gpu, "--driver", "580")
    assert result.json["findings"][0]["fix"] == fix


def test_the_pip_list_of_a_conda_file_keeps_its_shape(gpupip):
    Path("env.yml").write_text("dependencies:\n  - pip:\n      - torch==2.3.1\n")
    apply(check(gpupip, "env.yml", *TARGETS[3]).json["findings"][0]["edits"])
    assert (
        f"\n      - --extra-index-url {WHL}/cu121\n      - torch==2.3.1+cu121\n"
        in Path("env.yml").read_text()
    )
    check(gpupip, "env.yml", *TARGETS[3]).ok()


def test_one_fix_serves_the_whole_fleet(gpupip):
    Path("fleet.toml").write_text(
        '[targets.old]\ngpus = ["V100"]\ndriver = "570"\n'
        '[targets.new]\ngpus = ["B200"]\ndriver = "580"\n'
        '[targets.laptop]\nplatform = "macos_arm64"\n'
    )
    Path("r.txt").write_text("torch==2.13.0\n")
    apply(check(gpupip, "r.txt", "--targets", "fleet.toml").json["findings"][0]["edits"])
    check(gpupip, "r.txt", "--targets", "fleet.toml").ok()


def test_a_project_gets_a_fix_for_each_platform(gpupip):
    Path("fleet.toml").write_text(
        '[targets.linux]\ngpus = ["V100"]\ndriver = "570"\n'
        '[targets.desk]\ngpus = ["RTX 4090"]\nplatform = "win_amd64"\n'
    )
    head = '[project]\nname = "p"\n'
    Path("pyproject.toml").write_text(f'{head}dependencies = ["torch==2.11.0"]\n[tool.uv]')
    findings = check(gpupip, "pyproject.toml", "--targets", "fleet.toml").json["findings"]
    fixes = " ".join(dict.fromkeys(f["fix"] for f in findings if f["severity"] == "error"))
    pins = ", ".join(re.findall(r'require ("[^"]*")', fixes))
    source, index = re.search(r"set (.*) in \[tool.uv.sources.*index\]\] ([^;]*);", fixes).groups()
    tables = f"[tool.uv.sources]\n{source}\n[[tool.uv.index]]\n" + index.replace(", ", "\n")
    Path("pyproject.toml").write_text(f"{head}dependencies = [{pins}]\n{tables}")
    after = check(gpupip, "pyproject.toml", "--targets", "fleet.toml").ok()
    assert len([each for each in after.json["packages"] if each["name"] == "torch"]) == 2


def test_no_fix_is_invented(gpupip):
    Path("r.txt").write_text("torch==2.9.1\n")
    result = check(gpupip, "r.txt", "--gpu", "GTX 1080 Ti", "--gpu", "B300", "--driver", "580")
    assert result.code == 1
    assert not any(finding["edits"] for finding in result.json["findings"])


@pytest.fixture
def project(gpupip, index, torch_index):
    """Returns a function that checks a lock for a V100, which only the cu126 build serves."""
    if HOST != "linux_x86_64":
        pytest.skip("the wheels are this machine's")
    index.add(stack.torch("3.1.0", "cu130", with_runtime=False))
    torch_index.add("cu126", stack.torch("3.1.0+cu126", kernels="sm_70 sm_80", with_runtime=False))
    return lambda name: gpupip("check", name, "--gpu", "V100", "--driver", "570", "--json")


def test_the_advice_for_uv(project, uv):
    head = f'[project]\nname = "p"\nversion = "1"\nrequires-python = "=={PYTHON_VERSION}.*"\n'
    Path("pyproject.toml").write_text(f'{head}dependencies = ["torch"]')
    run(uv, "lock", "--python", sys.executable).ok()
    fix = project("uv.lock").json["findings"][0]["fix"]
    pin, source, index = re.fullmatch(
        r"in pyproject.toml, require (.*); set (.*) in \[tool.uv.sources\]; "
        r"add \[\[tool.uv.index\]\] (.*); then run: uv lock",
        fix,
    ).groups()
    tables = f"[tool.uv.sources]\n{source}\n[[tool.uv.index]]\n" + index.replace(", ", "\n")
    Path("pyproject.toml").write_text(f"{head}dependencies = [{pin}]\n{tables}")
    run(uv, "lock", "--python", sys.executable).ok()
    project("uv.lock").ok()
    project("pyproject.toml").ok()


@pytest.mark.skipif(not shutil.which("poetry"), reason="poetry is not installed")
def test_the_commands_for_poetry(project, index):
    Path("pyproject.toml").write_text(
        f"[tool.poetry]\npackage-mode = false\n"
        f'[tool.poetry.dependencies]\npython = "~{PYTHON_VERSION}"\n'
        f'torch = "*"\n[[tool.poetry.source]]\nname = "main"\nurl = "{index.url}"\n'
    )
    run("poetry", "lock").ok()
    for command in (
        project("poetry.lock").json["findings"][0]["fix"].removeprefix("run: ").split(" && ")
    ):
        run(*shlex.split(command)).ok()
    project("poetry.lock").ok()
