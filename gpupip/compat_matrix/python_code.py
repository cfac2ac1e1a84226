"""What a package's Python source needs of other packages, as far as reading it can tell."""

from __future__ import annotations

import enum
from dataclasses import dataclass, replace
from typing import Any, NamedTuple


class Reach(enum.IntEnum):
    """When a line of a package runs. A higher value is surer."""

    LATER = 0
    """In a function, under a condition, or in a module that nothing imports at first."""
    MODULE = 1
    """Whenever its module is imported, in a package whose users import the modules they want."""
    SCRIPT = 2
    """Whenever one of the package's console scripts starts, or most of its modules are used."""
    IMPORT = 3
    """Whenever the package is imported."""


class Use(NamedTuple):
    """One thing that a package needs, with the module that needs it most surely."""

    name: str
    reach: Reach
    module: str


@dataclass(frozen=True)
class PythonReading:
    """The reading of one release's Python source. Nothing that a guard protects is in it."""

    modules: tuple[str, ...] = ()
    """The top-level modules that it installs."""
    uses: tuple[Use, ...] = ()
    """Dotted names of the libraries whose removals the matrix records: ``torch.jit.script``."""
    imports: tuple[Use, ...] = ()
    """The top-level modules of other packages that its import, or a script's, imports."""
    checks: tuple[Use, ...] = ()
    """The versions that it insists on at import, by module: ``mmcv<2.2.0``."""
    patches: tuple[str, ...] = ()
    """Names that it puts into those libraries itself, as in ``numpy.float = float``."""
    placeholder: str | None = None
    """For a release that only holds a name: what it tells the user to install, or ``""``."""
    size: int = 0
    """How many modules it has, tests aside."""
    lacks: frozenset[str] = frozenset()
    """For a library that is newer than the matrix: which of the set's uses it no longer has."""
    opens: tuple[str, ...] = ()
    """The libraries that it asks cuda-pathfinder for, such as ``nvrtc``."""
    loads: tuple[str, ...] = ()
    """The CUDA libraries that it opens with ctypes, such as ``libcublas.so.12``."""
    preloads: bool = False
    """It loads libraries from NVIDIA's wheels with ctypes."""
    compiles: bool = False
    """It compiles CUDA source with ``torch.utils.cpp_extension`` when it runs."""
    outage: str = ""
    """Why the source could not be fetched, if this stands for a reading that was not made."""


_USES = ("uses", "imports", "checks")
_STORED = (Reach.LATER, Reach.SCRIPT, Reach.IMPORT, Reach.MODULE)


def encode_python(reading: PythonReading) -> dict[str, Any]:
    """Uses are grouped under their reach and module, as ``{"2 monai.utils": "torch.jit"}``."""
    record: dict[str, Any] = {"modules": " ".join(reading.modules)}
    for field in _USES:
        groups: dict[str, list[str]] = {}
        for use in sorted(getattr(reading, field)):
            groups.setdefault(f"{_STORED.index(use.reach)} {use.module}", []).append(use.name)
        record[field] = {key: " ".join(names) for key, names in sorted(groups.items())}
    record["patches"] = " ".join(reading.patches)
    record["size"] = reading.size
    record["opens"] = " ".join(reading.opens)
    record["loads"] = " ".join(reading.loads)
    record |= {"preloads": reading.preloads, "compiles": reading.compiles}
    record = {field: value for field, value in record.items() if value}
    if reading.placeholder is not None:
        record["placeholder"] = reading.placeholder
    return record


def _decode_uses(groups: dict[str, str]) -> tuple[Use, ...]:
    uses: list[Use] = []
    for key, names in groups.items():
        number, module = key.split(" ", 1)
        reach = _STORED[int(number)]
        uses += (Use(name, reach, module) for name in names.split())
    return tuple(sorted(uses))


def decode_python(record: dict[str, Any]) -> PythonReading:
    """Raises ValueError."""
    try:
        uses, imports, checks = (_decode_uses(record.get(field, {})) for field in _USES)
        modules, patches = (tuple(record.get(key, "").split()) for key in ("modules", "patches"))
        placeholder = record["placeholder"].strip() if "placeholder" in record else None
        opens, loads = (tuple(record.get(key, "").split()) for key in ("opens", "loads"))
        size = int(record.get("size", 0))
    except (AttributeError, IndexError, OverflowError, TypeError) as error:
        raise ValueError(f"a field is of the wrong type: {error}") from None
    reading = PythonReading(modules, uses, imports, checks, patches, placeholder, size)
    preloads, compiles = bool(record.get("preloads")), bool(record.get("compiles"))
    return replace(reading, opens=opens, loads=loads, preloads=preloads, compiles=compiles)
