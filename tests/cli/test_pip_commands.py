"""The commands that go to the environment's pip as they are."""

import pytest

from tests.support.venvs import OLDEST
from tests.support.wheels import wheel


@pytest.mark.slow
@pytest.mark.parametrize("words", [("freeze", "--all"), ("show", "absent")])
def test_the_answer_is_that_pips_own(gpupip, make_venv, words):
    venv = make_venv(OLDEST).unpack(wheel("app"))
    assert gpupip("--python", venv.root, *words) == venv.pip(*words)


@pytest.mark.slow
def test_an_environment_without_pip_is_served_too(gpupip, make_venv, monkeypatch):
    monkeypatch.setenv("GPUPIP_PYTHON", str(make_venv(None).unpack(wheel("app")).root))
    assert gpupip("list", "--format=json").ok().json == [{"name": "app", "version": "1.0"}]


def test_a_slip_is_told_of_pips_commands(gpupip):
    result = gpupip("freez")
    assert (result.code, "'freeze'" in result.stderr) == (2, True)
