"""The shipped matrix answers for the frameworks, and only as far as it has read them."""

import json
from pathlib import Path

import pytest
from packaging.version import Version

from gpupip.compat_matrix.matrix import SHIPPED
from gpupip.compat_matrix.matrix_file import MatrixFile, SortedMatrixFile
from gpupip.index_scrapers.links import Link
from gpupip.index_scrapers.scan_scope import Scope
from gpupip.requirement import parse_pep508

LINUX = ("--platform", "linux_x86_64", "--python-version", "3.12")


def test_bisection_finds_what_parsing_every_line_finds():
    whole, bisected = MatrixFile(SHIPPED), SortedMatrixFile(SHIPPED)
    assert (bisected.names(), bisected.exports) == (whole.names(), whole.exports)
    for name in (whole.names()[0], "torch", "triton", whole.names()[-1], "a", "torc", "zzz"):
        assert bisected.readings(name) == whole.readings(name)


def test_an_older_readers_reading_counts_only_in_the_stack(tmp_path):
    records = map(json.loads, SHIPPED.read_text().splitlines())
    samples = {each.get("name"): each for each in records}
    old = [{**samples[name], "reader": None} for name in ("torch", "ctranslate2")]
    (tmp_path / "m").write_text("\n".join(map(json.dumps, [{"gpupip-matrix": 1}, *old])))
    assert MatrixFile(tmp_path / "m").names() == ["torch"]


@pytest.mark.slow
@pytest.mark.parametrize(("gpu", "verdict"), [("A100", "runs"), ("K80", "fails")])
def test_check_judges_a_framework_offline(gpupip, gpu, verdict):
    Path("requirements.txt").write_text("torch==2.7.1\nbitsandbytes==0.46.1\n")
    driver = "570" if gpu == "A100" else "470"
    result = gpupip("check", "--offline", "--gpu", gpu, "--driver", driver, *LINUX, "--json")
    assert result.packages["bitsandbytes"]["evidence"] == "measured"
    assert result.json["verdict"] == verdict


def test_elsewhere_only_the_newest_releases_are_scanned():
    tags = ("manylinux_2_28_x86_64", "win_amd64", "macosx_14_0_arm64")
    names = [f"ctranslate2-4.{minor}-cp312-cp312-{tag}.whl" for minor in range(3) for tag in tags]
    links = [Link(f"https://example.org/{name}", name) for name in names]
    chosen, _ = Scope(releases=None).split(parse_pep508("ctranslate2"), links)
    assert {(each.parts.platform, each.parts.version) for each in chosen} == {
        *(("linux_x86_64", Version(each)) for each in ("4.0", "4.1", "4.2")),
        *(("win_amd64", Version(each)) for each in ("4.1", "4.2")),
    }
