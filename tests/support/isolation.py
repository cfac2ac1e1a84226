"""Keeps each test, and the programs it starts, away from this machine's settings and the internet.

Every test gets a fresh home, cache and working folder, and none of the caller's ``PIP_*``, ``UV_*``
or ``GPUPIP_*`` variables except those for certificates. ``GPUPIP_TORCH_INDEX_URL`` is ``none``.

Anything bound for another host lands on a loopback proxy that refuses it, and the test fails. A
``network`` test may reach PyPI and nothing else. Reserved names (``*.invalid``, ``*.test``,
``*.example``, ``example.com``) are refused without failing the test. A test that means to be
refused says so:

    def test_outage(gpupip, refused_hosts):
        ...
        assert refused_hosts() == ["download.pytorch.org"]

``PIP_CONFIG_FILE`` is the null device, which turns off every pip.conf, a venv's too. The
``pip_conf`` fixture turns them back on.
"""

import contextlib
import os
import re
import socket
import urllib.request
from functools import cache
from pathlib import Path
from unittest import mock
from urllib.parse import urlsplit

from gpupip.index_scrapers.settings import default_file_host, default_index_url
from tests.support.servers import Response, Server

_CALLER = dict(os.environ)
_DROPPED = re.compile(
    r"(PIP|UV|GPUPIP|XDG|CONDA|GITHUB|PIPX)_.*|(HTTPS?|ALL|NO)_PROXY|VIRTUAL_ENV|NETRC|CI"
    r"|CUDA_VISIBLE_DEVICES|CUDA_DEVICE_ORDER|TORCH_CUDA_ARCH_LIST|MAX_JOBS|(NO|FORCE)_COLOR"
    r"|PYTHONDONTWRITEBYTECODE|JPY_.*|MPLBACKEND",
    re.IGNORECASE,
)
_KEPT = {"UV_SYSTEM_CERTS", "UV_NATIVE_TLS"}
_AUTHORITIES = ("PIP_CERT", "REQUESTS_CA_BUNDLE")
_LOOPBACK = ("127.0.0.1", "localhost", "::1")
_RESERVED = re.compile(r"(.*\.)?(invalid|test|example|example\.(com|org|net))")

_refused = []


def take_refused_hosts():
    """The hosts that were asked for in vain since the last call."""
    hosts = sorted({host for host in _refused if not _RESERVED.fullmatch(host)})
    _refused.clear()
    return hosts


@cache
def _proxy():
    def refuse(request):
        address = request.path if "://" in request.path else f"//{request.path}"
        _refused.append(urlsplit(address).hostname)
        return Response(403 if request.method == "CONNECT" else 502)

    server = Server()
    server.hooks.append(refuse)
    return server


def stop():
    if _proxy.cache_info().currsize:
        _proxy().stop()


def _pypi_hosts():
    return [urlsplit(default_index_url()).hostname, default_file_host()]


@cache
def _without_rustup(path):
    """pip asks rustc for its version at every start, which takes rustup a fifth of a second."""
    folders = path.split(os.pathsep)
    return os.pathsep.join(each for each in folders if Path(each).parts[-2:] != (".cargo", "bin"))


def _variables(home, network):
    kept = {k: v for k, v in os.environ.items() if k in _KEPT or not _DROPPED.fullmatch(k)}
    proxy, direct = _proxy().origin, [*_LOOPBACK[:2]]
    if network:
        own_proxy = _CALLER.get("https_proxy") or _CALLER.get("HTTPS_PROXY")
        proxy, direct = (own_proxy, direct) if own_proxy else (proxy, direct + _pypi_hosts())
    # Programs disagree on which case wins, so tests that set a proxy need only think of one.
    proxies = {"HTTP_PROXY": proxy, "HTTPS_PROXY": proxy, "NO_PROXY": ",".join(direct)}
    for name in _AUTHORITIES:
        kept.pop(name, None)
    if network:  # which may be inside a test that has none, to fetch pip
        kept |= {name: _CALLER[name] for name in _AUTHORITIES if name in _CALLER}
    else:  # no public authority is needed, and each command would load them all
        kept["REQUESTS_CA_BUNDLE"] = str(home / "system")
    return {
        **kept,
        **proxies,
        "PATH": _without_rustup(os.environ["PATH"]),
        **dict.fromkeys(["HOME", "USERPROFILE"], str(home)),
        "XDG_CONFIG_DIRS": str(home / "system"),
        "GPUPIP_TORCH_INDEX_URL": "none",
        "GPUPIP_CACHE_DIR": str(home / "gpupip-cache"),
        "PIP_CONFIG_FILE": os.devnull,
        "PIP_DISABLE_PIP_VERSION_CHECK": "1",
        "UV_PYTHON_DOWNLOADS": "never",
        "UV_SYSTEM_CERTS": "1",
        "FLASH_ATTENTION_FORCE_BUILD": "TRUE",  # or its setup.py looks for a wheel on GitHub
    }


@contextlib.contextmanager
def isolated(home, *, network=False):
    # uv reads /etc/uv/uv.toml only if there is none here.
    (home / "system" / "uv").mkdir(parents=True, exist_ok=True)
    (home / "system" / "uv" / "uv.toml").touch()
    variables = _variables(home, network)
    allowed = {None, "", *_LOOPBACK, urlsplit(variables["HTTPS_PROXY"]).hostname}
    allowed.update(_pypi_hosts() if network else [])

    def look_up(host, *args, **options):
        name = host.decode() if isinstance(host, bytes) else host
        if name not in allowed and not name.startswith("127."):
            _refused.append(name)
            raise socket.gaierror(socket.EAI_NONAME, "Name or service not known")
        return _getaddrinfo(host, *args, **options)

    with (
        mock.patch.dict(os.environ, variables, clear=True),
        mock.patch.object(socket, "getaddrinfo", look_up),
    ):
        yield


_getaddrinfo = socket.getaddrinfo


@cache
def index_is_reachable():
    """Call it inside ``isolated(…, network=True)``."""
    try:
        with urllib.request.build_opener().open(
            f"{default_index_url().rstrip('/')}/pip/", timeout=10
        ):
            return True
    except OSError:
        return False
