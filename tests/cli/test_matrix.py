import random
import re
import shlex
from pathlib import Path

import pytest

from tests.support.world import GTX_1080, H100, H100_570, RTX_5090

LINUX = ("--platform", "linux_x86_64", "--python-version", "3.11")
MARKS = {"ok": "runs", "part": "degraded", "-": "fails", "?": "unknown"}


def commands(result):
    return [
        shlex.split(line)[2:] for line in result.stdout.splitlines() if "gpupip install" in line
    ]


def test_the_grid(gpupip):
    result = gpupip("matrix", "torch==2.10.0", "--generations", *LINUX).ok()
    assert result.stdout.splitlines()[:4] == [
        "                   Kepl Maxw Pasc Volt Turi Ampere    Ada  Hopp Blackwell",
        "                   K80  M60  1080 V100 T4   A100 3090 4090 H100 B200 5090",
        "torch              3.7  5.2  6.1  7.0  7.5  8.0  8.6  8.9  9.0  10.0 12.0",
        "2.10.0 cu128 PyPI  -    -    -    ok   ok   ok   ok   ok   ok   ok   ok",
    ]
    assert "(assumed)" in result.stderr


@pytest.mark.slow
@pytest.mark.parametrize("project", ["torch", "xformers"])
def test_folded_lines_say_just_what_is_true_of_each_series(gpupip, project):
    words = ("matrix", project, "--generations", "--platform", "linux_x86_64")
    text, builds = gpupip(*words).ok().stdout, gpupip(*words, "--json").json["builds"]
    assert max(map(len, text.splitlines())) <= 80
    depth = 3 if project == "xformers" else 2

    def series(version):
        return tuple(map(int, re.findall(r"\d+", version)[:depth]))

    lines = [line.split() for line in text.partition("\n\n")[0].splitlines()[3:]]
    assert len(lines) < len(builds)
    for build in builds:
        origin = [build["channel"]] if build["channel"] else [build["build"], "PyPI"]
        (line,) = (
            line
            for line in lines
            if [word.rstrip("*") for word in line[1:-11]] == list(filter(None, origin))
            if series(line[0]) <= series(build["version"]) <= series(line[0].split("-")[-1])
        )
        assert [MARKS[mark] for mark in line[-11:]] == [r["verdict"] for r in build["results"]]


def test_one_gpu_gets_reasons_and_two_ways_to_go(gpupip, torch_index):
    result = gpupip("matrix", "torch>=2.11,<=2.13", "--gpu", "RTX 5090", "--driver", "570", *LINUX)
    assert re.search(r"^2\.13\.0 cu130 PyPI +fails +driver-too-old$", result.stdout, re.MULTILINE)
    assert "needs driver 580 or newer" in result.stdout
    assert commands(result) == [["torch===2.13.0+cu129"], ["torch===2.11.0+cu128"]]


def test_a_torch_without_triton_is_not_advised_as_the_better_one(gpupip, torch_index):
    result = gpupip("matrix", "torch<=2.14.1", *GTX_1080, *LINUX).ok()
    assert commands(result) == [["torch===2.14.1+cu126"]]


@pytest.mark.parametrize("machine", [GTX_1080, H100, H100_570, RTX_5090, ("--cpu",)])
def test_the_advice_is_the_resolvers_pick(gpupip, world, machine):
    need = "torch>=2.10,<=2.11.0"
    (advice,) = commands(gpupip("matrix", need, *machine).ok())
    pick = gpupip("resolve", need, *machine, "--json").ok().packages["torch"]
    assert gpupip("resolve", *advice, *machine, "--json").ok().packages["torch"] == pick


@pytest.mark.slow
@pytest.mark.parametrize("projects", [["torch"], ["torch", "torchvision"], ["torchvision"]])
def test_with_the_pytorch_index_off_the_advice_is_from_pypi(gpupip, world, monkeypatch, projects):
    monkeypatch.setenv("GPUPIP_TORCH_INDEX_URL", "none")
    result = gpupip("matrix", *projects, *GTX_1080, *LINUX).ok()
    picks = gpupip("resolve", *projects, *GTX_1080, "--json").ok().packages
    assert set(commands(result)[0]) >= {f"{each}==={picks[each]['version']}" for each in projects}
    assert "--index-url" not in result.stdout


def test_advice_for_a_fleet_holds_on_every_machine(gpupip, torch_index):
    Path("fleet.toml").write_text(
        '[targets.new]\ngpu = "H100"\ndriver = "580"\n[targets.old]\ngpu = "A100"\ndriver = "535"\n'
    )
    result = gpupip("matrix", "xformers==0.0.35", "--targets", "fleet.toml", *LINUX).ok()
    assert result.stdout.split("\n\n")[1].split()[:2] == ["new", "old"]
    assert commands(result) == [["xformers===0.0.35", "torch===2.14.1+cu126"]]


@pytest.mark.slow
def test_a_cell_agrees_with_check(gpupip):
    chance = random.Random(7)
    for _ in range(6):
        gpu = chance.choice(["GTX 1080", "V100", "T4", "H100", "B200", "RTX 5090"])
        machine = ("--gpu", gpu, "--driver", chance.choice(["570", "580"]), *LINUX, "--json")
        builds = gpupip("matrix", "torch>=2.5", *machine).json["builds"]
        build = chance.choice([each for each in builds if not each["channel"]])
        Path("requirements.txt").write_text(f"torch=={build['version']}\n")
        checked = gpupip("check", "requirements.txt", "--offline", *machine)
        assert checked.json["verdict"] == build["results"][0]["verdict"], (gpu, build)


@pytest.mark.parametrize(
    ("words", "builds"),
    [
        (["--gpu", "gfx1100", *LINUX], "cu128|rocm.*"),
        (["--cpu", *LINUX], "cu128|cpu"),
        (["--platform", "macos_arm64"], "cpu"),
        (["--gpu", "RTX 4090", "--platform", "win_amd64"], "cpu|cu.*"),
    ],
)
def test_other_machines_see_their_own_builds(gpupip, words, builds):
    found = gpupip("matrix", "torch==2.10.0", *words, "--json").ok().json["builds"]
    assert all(re.fullmatch(builds, each["build"]) for each in found)
    assert "runs" in {each["results"][0]["verdict"] for each in found}


@pytest.mark.slow
def test_a_named_python_hides_builds_without_a_wheel_for_it(gpupip):
    def versions(*words):
        result = gpupip("matrix", "torch<2.6", "--generations", *LINUX[:2], *words, "--json")
        return {each["version"].partition("+")[0] for each in result.json["builds"]}

    assert "1.12.1" in versions()
    assert versions("--python-version", "3.13") == {"2.5.0", "2.5.1"}


def test_a_gpu_newer_than_the_tables_is_judged_by_its_capability(gpupip):
    def result(gpu):
        return gpupip("matrix", "torch==2.10.0", "--gpu", gpu, *LINUX).ok()

    assert "judged by its capability" in result("12.9").stderr
    assert re.search(r"PyPI +(runs|degraded)", result("12.9").stdout)  # by its sm_120 kernels
    assert re.search(r"PyPI +fails +no-kernel", result("14.0").stdout)


@pytest.mark.parametrize(
    ("words", "code", "cause"),
    [
        (["torch>=99", "--generations"], 1, "no known build of torch"),
        (["numpy"], 2, "the matrix has no builds of numpy"),
        (["torch=="], 2, "is not a project"),
        (["--generations", "--gpu", "H100"], 2, "excludes"),
        (["--all", "update"], 2, "go after the word update"),
        (["--generations", "--html", "absent/page.html"], 2, "no such folder"),
        (["--matrix", "absent.jsonl"], 2, "absent.jsonl"),
    ],
)
def test_bad_usage(gpupip, words, code, cause):
    result = gpupip("matrix", *words)
    assert (result.code, cause in result.stderr) == (code, True), result
