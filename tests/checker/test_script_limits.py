"""No file makes ``check`` run out of memory, take quadratic time, or give up on the others."""

from pathlib import Path

import pytest

from gpupip import files
from gpupip.errors import InputError
from gpupip.lockfiles.reading import read_document
from gpupip.lockfiles.session import Session
from gpupip.lockfiles.shell_flow import MOST_WAYS
from tests.support import stack
from tests.support.world import GTX_1080, H100

DOUBLING = [
    ("a.sh", "A=ab\n", "A=$A$A\n", "pip install $A"),
    ("a.sh", "A=(a b)\n", "A+=(${A[@]})\n", "pip install ${A[@]}"),
    ("a.sh", "A=a\n", f"A=${{A//a/{'a' * 5000}}}\n", "pip install torch"),
    ("a.bat", "set A=ab\n", "set A=%A%%A%\n", "pip install %A%"),
    ("a.ps1", '$A = "ab"\n', '$A = "$A$A"\n', "pip install $A"),
    ("Dockerfile", "FROM python\nENV A=ab\n", "ENV A=$A$A\n", "RUN pip install $A"),
]
BLOCKS = [
    "if [ $X = N ]; then pip install aN\nelse pip install bN; fi\n",
    "if [ $X = N ]; then pip install a\nelse pip install a; fi\n",
    "if [ $X = N ]; then V=1\nelse V=2; fi\n",
    "if [ $X = N ]; then UNUSEDN=1\nelse echo a=b; fi\n",
]


@pytest.fixture
def torch(index):
    index.add(stack.torch("2.10.0", "cu128"), *stack.runtime("cu128"))


@pytest.mark.parametrize(("name", "start", "step", "end"), DOUBLING, ids=range(len(DOUBLING)))
def test_a_variable_that_keeps_growing_meets_the_limit(name, start, step, end):
    Path(name).write_text(start + step * (2 if len(step) > 99 else 22) + end)
    with pytest.raises(InputError, match="expands its variables beyond the limit of 2 MiB"):
        read_document(Path(name), None)


@pytest.mark.parametrize("block", BLOCKS)
def test_the_work_grows_only_with_the_length_of_a_script(block, monkeypatch):
    forks, fork = [], Session.fork
    monkeypatch.setattr(Session, "fork", lambda self: forks.append(1) or fork(self))
    blocks = (block.replace("N", str(number)) for number in range(20))
    Path("a.sh").write_text("".join(blocks) + "pip install torch==$V")
    document = read_document(Path("a.sh"), None)
    assert len(forks) <= 20 * 2 * MOST_WAYS and len(document.ways) <= MOST_WAYS


@pytest.mark.parametrize(
    "text", ["f() { f; f; }; f", "while :; do pip install a b; done", ". ./a.sh", "(" * 5000]
)
def test_a_script_that_never_ends_is_not_run_for_ever(gpupip, torch, text):
    Path("a.sh").write_text(f"pip install torch==2.10.0\n{text}")
    assert gpupip("check", "a.sh", *GTX_1080, "--offline").code in (1, 2)


def test_a_branch_after_many_that_do_not_matter_is_judged(gpupip, index, torch):
    index.add(stack.torch("2.9.0", "cu128", kernels="sm_80"))
    noise = "".join(BLOCKS[3].replace("N", str(number)) for number in range(40))
    choice = "if x; then A=torch==2.10.0\nelse A=torch==2.9.0; fi\nB=$A\npip install $B"
    Path("a.sh").write_text(noise + choice)
    assert "other-variant" in gpupip("check", "a.sh", *H100, "--json").codes


def test_branches_beyond_the_limit_make_the_verdict_unknown(gpupip, torch):
    Path("a.sh").write_text("if x; then cd a=1\nelse cd a=2; fi\n" * 7 + "pip install torch")
    result = gpupip("check", "a.sh", *H100, "--json")
    assert (result.code, "not-judged" in result.codes) == (3, True)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["big.ipynb", "install.sh"])
def test_one_file_beyond_a_limit_leaves_the_others_judged(gpupip, torch, monkeypatch, name):
    monkeypatch.setattr(files, "MAX_TEXT_BYTES", 1 << 20)
    cell = '{"cell_type": "code", "source": "!pip install torch"}'
    texts = {
        "big.ipynb": f'{{"cells": [{cell}], "nbformat": 4, "image": "{"A" * (1 << 20)}"}}',
        "install.sh": "A=ab\n" + "A=$A$A\n" * 22 + "pip install torch",
    }
    Path(name).write_text(texts[name])
    Path("requirements.txt").write_text("torch==2.10.0\n")
    result = gpupip("check", *GTX_1080, "--json")
    assert (result.code, {"no-kernel", "not-judged"} <= result.codes) == (1, True)
    assert gpupip("check", *H100).code == 3
    assert gpupip("check", name, *H100).code == 2
