import json
import os
import re
import shutil
import sys
from pathlib import Path

import jsonschema
import pytest
import yaml

from gpupip.index_scrapers.settings import default_file_host, default_index_url
from tests.support.cli import run

ROOT = Path(__file__).resolve().parents[2]
WHL = "https://download.pytorch.org/whl"
FLEET = """
[tool.gpupip]
platform = "linux_x86_64"
python-version = "3.12"
[tool.gpupip.targets.old]
gpus = ["V100"]
driver = "535.183.01"
[tool.gpupip.targets.new]
gpus = ["H100"]
driver = "580.95.05"
"""
VARIANTS = f"""
[project]
name = "p"
requires-python = "==3.12.*"
optional-dependencies = {{ cpu = ["torch==2.8.0"], gpu = ["torch==2.8.0"], docs = ["sphinx"] }}
[tool.uv]
conflicts = [[{{ extra = "cpu" }}, {{ extra = "gpu" }}]]
sources.torch = [{{ index = "cpu", extra = "cpu" }}, {{ index = "gpu", extra = "gpu" }}]
index = [
  {{ name = "cpu", url = "{WHL}/cpu", explicit = true }},
  {{ name = "gpu", url = "{WHL}/cu126", explicit = true }},
]
"""
LINUX = ("--platform", "linux_x86_64", "--offline")


@pytest.fixture
def bumped(refused_hosts):
    Path("pyproject.toml").write_text(FLEET)
    Path("requirements.txt").write_text("numpy==2.2.6\ntorch==2.11.0\n")


def test_a_bump_that_drops_a_gpu_fails_with_no_argument_and_no_network(gpupip, bumped):
    result = gpupip("check")
    assert result.code == 1
    assert result.stdout.endswith(
        "requirements.txt: fails\n"
        "  target  verdict  torch                 triton\n"
        "  old     fails    2.11.0 (cu130) fails  3.6.0\n"
        "  new     runs     2.11.0 (cu130)        3.6.0\n"
    )
    assert "error: requirements.txt:2: torch 2.11.0 (cu130) has no code for" in result.stderr
    assert "  on old\n  fix: change line 2 to torch==2.10.0\n" in result.stderr


def test_json(gpupip, bumped):
    document = gpupip("check", "requirements.txt", "--json").json
    assert (document["schema"], document["verdict"]) == (1, "fails")
    assert {"name": "torch", "build": "cu130", "evidence": "measured"}.items() <= document[
        "packages"
    ][0].items()
    expected = {
        "code": "no-kernel",
        "severity": "error",
        "gpu": "sm_70",
        "line": 2,
        "targets": ["old"],
    }
    assert expected.items() <= document["findings"][0].items()
    assert [each["verdict"] for each in document["files"][0]["results"]] == ["fails", "runs"]


def test_github_annotations_escape_what_the_runner_would_obey(gpupip, bumped):
    Path("requirements.txt").rename("a,b.txt")
    Path("pyproject.toml").write_text(FLEET.replace("targets.old", 'targets."::stop-commands::%"'))
    lines = gpupip("check", "a,b.txt", "--format", "github").stdout.splitlines()
    assert all(re.match(r"\| |::(error|warning|notice) ", line) for line in lines)
    error = next(line for line in lines if line.startswith("::error"))
    assert error.startswith("::error file=a%2Cb.txt,line=2,title=gpupip no-kernel::torch 2.11.0")
    assert "%25)%0Afix: change line 2" in error


def test_a_broken_file_is_annotated_too(gpupip, bumped):
    Path("requirements.txt").write_text("\ntorch=2\n")
    result = gpupip("check", "--format", "github")
    assert result.code == 2
    assert result.stdout.startswith("::error file=requirements.txt,line=2,title=gpupip bad-input::")


def test_markdown_keeps_names_as_text(gpupip, bumped):
    Path("pyproject.toml").write_text(FLEET.replace("targets.old", 'targets."<b>|[x](y)"'))
    text = gpupip("check", "requirements.txt", "--format", "markdown").stdout
    assert text.startswith("## gpupip check: fails\n")
    assert r"| \<b\>\|\[x\](y) | fails | 2.11.0 (cu130) fails | 3.6.0 |" in text


def test_sarif(gpupip, bumped):
    document = gpupip("check", "--format", "sarif", "--allow", "driver-too-old=soon").json
    first = document["runs"][0]["results"][0]
    place = first["locations"][0]["physicalLocation"]
    assert (first["ruleId"], first["level"]) == ("no-kernel", "error")
    assert place == {"artifactLocation": {"uri": "requirements.txt"}, "region": {"startLine": 2}}
    assert first["fixes"][0]["artifactChanges"][0]["replacements"]
    if schema := os.environ.get("SARIF_SCHEMA"):
        jsonschema.validate(document, json.loads(Path(schema).read_text("utf-8-sig")))


@pytest.mark.parametrize(
    ("scope", "code"),
    [("", 0), ('target = "old"', 0), ('target = "new"', 1), ('file = "*.lock"', 1)],
)
def test_a_waiver_holds_within_its_scope(gpupip, bumped, scope, code):
    codes = {
        f["code"] for f in gpupip("check", "--json").json["findings"] if f["severity"] == "error"
    }
    tables = "".join(
        f'[[tool.gpupip.waive]]\ncode = "{c}"\nreason = "retired in May"\n{scope}\n' for c in codes
    )
    Path("pyproject.toml").write_text(FLEET + tables)
    result = gpupip("check")
    assert (result.code, "(allowed: retired in May)" in result.stderr) == (code, not code)


def test_a_waiver_in_the_project_needs_a_reason(gpupip, bumped):
    Path("pyproject.toml").write_text(f'{FLEET}[[tool.gpupip.waive]]\ncode = "no-kernel"')
    result = gpupip("check")
    assert (result.code, "needs a code and a reason" in result.stderr) == (2, True)


def test_each_variant_is_judged_and_one_can_be_chosen(gpupip):
    Path("pyproject.toml").write_text(VARIANTS)

    def check(*options):
        return gpupip("check", "--driver", "575", *LINUX, "--json", *options)

    results = check("--gpu", "A100").ok().json["files"][0]["results"]
    assert [(each["variant"], each["verdict"], each["counted"]) for each in results] == [
        ("extra cpu", "fails", False),
        ("extra gpu", "runs", True),
    ]
    assert results[0]["target"]["python"] == "3.12"
    assert check("--gpu", "RTX 5090").code == 1
    assert "cpu-build" in check("--gpu", "A100", "--extra", "CPU").codes
    assert (
        "not allow extra cpu and extra gpu"
        in check("--gpu", "A100", "--extra=cpu", "--extra=gpu").stderr
    )
    assert (
        "the choices are extra cpu, extra gpu" in check("--gpu", "A100", "--extra", "cuda").stderr
    )
    assert "wrong-python" in check("--gpu", "A100", "--python-version", "3.11").codes


@pytest.mark.parametrize(
    ("text", "options", "code", "finding"),
    [
        ("torch==2.8.0", ["--strict"], 3, "assumed-driver"),
        ("torch==2.1.0\nnumpy==2.0.0", ["--driver", "580"], 0, "numpy-2"),
        ("torch==2.1.0\nnumpy==2.0.0", ["--driver", "580", "--strict"], 1, "numpy-2"),
        ("torch==2.1.0", ["--python-version", "3.12"], 1, "not-installable"),
        ("torch==2.8.0", ["--glibc", "2.17"], 1, "not-installable"),
        ("torch==2.8.0+cu128", [], 0, "missing-index"),
        ("torch==2.8.0\ntriton==3.1.0", [], 1, "conflict"),
        ("torch==9.9.0", [], 3, "unknown-build"),
        ("torch==9.9.0", ["--allow", "unknown-build"], 0, "unknown-build"),
        (f"torch==2.8.0 --hash=sha256:{'0' * 64}", [], 3, "unknown-build"),
        ("torch @ git+https://example.org/pytorch.git", [], 3, "unknown-build"),
        ("torchaudio==2.11.0", [], 3, "missing-torch"),
        (f"--pre\n-i {WHL}/nightly/cu130\ntorch", [], 3, "unknown-build"),
    ],
)
def test_exit_codes(gpupip, text, options, code, finding):
    Path("r.txt").write_text(text)
    result = gpupip("check", "r.txt", "--gpu", "A100", *LINUX, "--json", *options)
    assert (result.code, finding in result.codes) == (code, True), result


def test_an_empty_project_is_an_error(gpupip):
    result = gpupip("check", "--cpu")
    assert (result.code, "holds no lock file" in result.stderr) == (2, True)


def test_a_small_file_imports_nothing_heavy(bumped):
    heavy = "{'httpx', 'rich', 'yaml', 'torch'}"
    script = "import sys; from gpupip.cli.main import main; main(['check']); "
    script += f"print({heavy} & set(sys.modules))"
    assert run(sys.executable, "-c", script).stdout.endswith("set()\n")


# Model-labelled by reading each file: its torch, and its verdicts on an A100 and an RTX 5090.
SAMPLES = {
    "AlphaSphere*": ("2.13.0", "runs", "runs"),
    "CSSLab*": ("2.13.0", "runs", "runs"),
    "Littnatenate*": ("2.3.1+cu121", "runs", "fails"),
    "chrisguest75*": ("2.5.1", "runs", "fails"),
    "facebookresearch*": ("2.0.0", "unknown", "fails"),
    "invoke-ai*": ("1.12.0+cu116", "runs", "fails"),
    "jhj0517*": ("2.8.0+cu128", "runs", "runs"),
    "karpathy*.toml": ("2.9.1+cu128", "runs", "runs"),
    "karpathy*.lock": ("2.9.1+cu128", "runs", "runs"),
    "lllyasviel*": ("2.1.0", "degraded", "fails"),
    "oobabooga*": ("2.9.1", "unknown", "unknown"),
    "popura*poetry.lock": ("2.3.1+cu121", "runs", "fails"),
    "popura*uv.lock": ("2.7.1+cu128", "runs", "runs"),  # by its extra cu128
    "sara-nl*": ("2.1.0.dev20230403+cu118", "unknown", "unknown"),
}


@pytest.mark.slow
@pytest.mark.parametrize("pattern", SAMPLES)
def test_the_shared_samples(gpupip, shared, pattern):
    (path,) = (shared / "samples" / "locks").glob(pattern)
    data = path.read_bytes().replace(
        b"https://pypi-index.invalid/simple", default_index_url().encode()
    )
    Path(path.name).write_bytes(data.replace(b"pypi-files.invalid", default_file_host().encode()))
    version, *verdicts = SAMPLES[pattern]
    for gpu, verdict in zip(("A100", "RTX 5090"), verdicts, strict=True):
        result = gpupip("check", path.name, "--gpu", gpu, "--driver", "580", *LINUX, "--json")
        assert result.json["verdict"] == verdict, result
        assert result.packages.get("torch", {}).get("version") == version


def validator(name):
    return shutil.which(name) or pytest.skip(f"{name} is not installed")


def test_the_hook_runs_for_each_kind_of_file():
    (hook,) = yaml.safe_load((ROOT / ".pre-commit-hooks.yaml").read_text())
    names = [
        "uv.lock",
        "a/Pipfile.lock",
        "pylock.gpu.toml",
        "requirements/a.txt",
        "conda.yaml",
        "a.py",
    ]
    assert [name for name in names if not re.search(hook["files"], name)] == ["a.py"]


def test_the_hook_is_valid():
    run(validator("pre-commit"), "validate-manifest", ROOT / ".pre-commit-hooks.yaml").ok()


def test_the_action_is_valid():
    schema = ("--builtin-schema", "vendor.github-actions")
    run(validator("check-jsonschema"), *schema, ROOT / "action.yml").ok()


def test_a_workflow_can_use_the_action(git):
    run(git, "init").ok()
    shutil.copy(ROOT / "action.yml", ".")
    Path(".github/workflows").mkdir(parents=True)
    steps = [{"uses": "./", "with": {"gpu": "H100", "driver": "580", "sarif-file": "out.sarif"}}]
    workflow = {"on": "push", "jobs": {"check": {"runs-on": "ubuntu-latest", "steps": steps}}}
    Path(".github/workflows/check.yml").write_text(json.dumps(workflow))
    run(validator("actionlint")).ok()
