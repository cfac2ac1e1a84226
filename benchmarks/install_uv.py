"""``gpupip install --installer uv`` beside plain uv: cold, and then into more venvs.

    python benchmarks/install_uv.py

uv is given gpupip's pins. The import that follows an install is timed apart, since uv makes none.
Each tool downloads about 4 GB, and TMPDIR needs 10 GB.
"""

import os
import subprocess
import tempfile
from pathlib import Path

from metering import H100, SCRIPTS, compare, cost, median

UV = SCRIPTS / "uv"


def megabytes(folder):
    """Linked files count once."""
    files = (path.lstat() for path in Path(folder).rglob("*") if not path.is_dir())
    return sum({each.st_ino: each.st_size for each in files}.values()) / 1e6


def installs(command, runs, *, proves=False):
    """The cost of the first install, that of a later one, the room they all take, and the pins."""
    with tempfile.TemporaryDirectory() as folder:
        costs = []
        for venv in (Path(folder, f"venv{number}") for number in range(runs + 1)):
            subprocess.run([UV, "venv", "-q", "--python", SCRIPTS / "python", venv], check=True)
            os.sync()
            costs.append(cost([*command, "--python", venv, *["--no-verify"] * proves], folder))
        room = megabytes(folder)
        if proves:  # all is installed, so this only imports
            print(
                f"{'install, the import':<36} gpupip {cost([*command, '--python', venv], folder)}"
            )
        freeze = subprocess.check_output([UV, "pip", "freeze", "-q", "--python", venv], text=True)
        return costs[0], median(costs[1:]), room, freeze.splitlines()


def ratios(runs=3):
    """Of the cold install, of one into a second venv, and of the room on disk."""
    install = [SCRIPTS / "gpupip", "install", "torch", "xformers", *H100, "--installer=uv"]
    our_cold, our_warm, our_room, pins = installs(install, runs, proves=True)
    cold, warm, room, same = installs([UV, "pip", "install", *pins], runs)
    assert pins == same and all("==" in pin for pin in pins), (pins, same)
    times = (
        compare("install, cold", our_cold, cold),
        compare("install, second venv", our_warm, warm),
    )
    print(f"{'  caches and venvs on disk':<36} gpupip {our_room:.0f} MB | uv {room:.0f} MB")
    return *times, our_room / room


if __name__ == "__main__":
    ratios()
