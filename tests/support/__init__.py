"""What the tests are built from. Each module's docstring shows its use.

``wheels``       plain wheels, sdists and source folders
``stack``        torch and its companions, shaped like the real wheels
``fatbins``      GPU code, written here or compiled by nvcc
``elf``, ``pe``  shared objects and DLLs
``servers``      a loopback HTTP server with a log and faults
``indexes``      a simple index, and a stand-in for the PyTorch index
``world``        both, filled with the real stack's releases in miniature
``targets``      machines in a few words
``venvs``        real environments that cost milliseconds
``windows``      a Windows Python, under wine where this is not Windows
``cli``          running gpupip and other programs
``isolation``    what keeps a test away from this machine's settings and the internet
"""

from pathlib import Path

import pytest

SHARED = Path(__file__).resolve().parents[3] / "shared"
"""Samples and cases that lie beside some checkouts. The ``shared`` fixture skips without them."""


def seeds(count, *, quick):
    """For a property test, of whose seeds only the first *quick* are in the quick set."""
    return [*range(quick), *(pytest.param(n, marks=pytest.mark.slow) for n in range(quick, count))]
