"""Each error that ``explain`` knows: its cause, its advice, and however it is pasted."""

import functools
import json
import re
import textwrap

import pytest

from gpupip.compat_matrix.matrix import Matrix
from gpupip.explain.diagnosis import diagnose
from gpupip.explain.paste import clean
from gpupip.explain.reading import read_facts
from gpupip.explain.signatures import find_symptoms, signatures
from tests.explain import pastes
from tests.explain.framework_pastes import FRAMEWORK_ERRORS
from tests.explain.pastes import pip_list, smi, traceback

ERRORS = pastes.ERRORS | FRAMEWORK_ERRORS
pytestmark = pytest.mark.usefixtures("both_indexes")


@pytest.mark.parametrize("name", ERRORS)
def test_an_error_gets_its_cause_and_advice(gpupip, name):
    text, verdict, code, advice, *_ = ERRORS[name]
    result = gpupip("explain", stdin=text)
    assert f"[{code}]" in result.stdout or verdict == "runs", result
    assert advice in result.stdout, result
    assert result.stdout.startswith(f"verdict: {verdict}\n"), result
    assert result.code == {"fails": 1, "unknown": 3}.get(verdict, 0)


def test_every_signature_has_a_paste():
    seen = []
    for text, *_ in ERRORS.values():
        paste = clean(text)
        seen += [each.signature for each in find_symptoms(paste, read_facts(paste).machine)]
    assert [each.patterns[0] for each in signatures() if each not in seen] == []


def prefixed(prefix):
    return lambda text: "".join(f"{prefix}{line}\n" for line in text.splitlines())


def boxed(text):
    lines = (part for line in text.splitlines() for part in textwrap.wrap(line, 96) or [""])
    return "\n".join(["╭─ Traceback ─╮", *(f"│ {line:<96} │" for line in lines), "╰──╯"])


MANGLINGS = {
    "compose": prefixed("vllm-1  | "),
    "vllm": prefixed("(EngineCore_DP0 pid=158) ERROR 01-05 12:12:01 [core.py:842] "),
    "journald": prefixed("Oct 10 09:39:09 node7 python[4121]: "),
    "torchrun": prefixed("[rank0]: "),
    "glog": prefixed("E0303 11:40:42.538000 711 torch/_inductor/runtime/heuristics.py:533] "),
    "actions": prefixed("2026-03-01T10:00:00.1234567Z "),
    "logging": prefixed("2026-03-01 10:00:00,123 - app.worker - INFO - "),
    "loguru": prefixed("2026-03-01 10:00:00.123 | INFO     | app.main:run:12 - "),
    "buildkit": prefixed("#12 3.141 "),
    "quoted": prefixed("> "),
    "indented": prefixed("\t    "),
    "coloured": lambda text: "".join(f"\x1b[1;31m{line}\x1b[0m\r\n" for line in text.splitlines()),
    "double spaced": lambda text: text.replace("\n", "\n\n"),
    "no-break spaces": lambda text: text.replace(" ", "\xa0"),
    "fenced": lambda text: f"It broke today:\n```text\n{text}\n```\nAny idea?",
    "html": lambda text: text.replace("<", "&lt;").replace("'", "&#39;").replace("\n", "<br>"),
    "json string": lambda text: json.dumps(text + "\n"),
    "docker json": lambda text: "".join(
        json.dumps({"log": f"{line}\n", "stream": "stderr"}) + "\n" for line in text.splitlines()
    ),
    "boxed": boxed,
    "wrapped at words": lambda text: "\n".join(textwrap.fill(x, 72) for x in text.splitlines()),
    "wrapped at a column": lambda text: re.sub(r"(.{80})(?=.)", r"\1\n", text),
}


@functools.cache
def reading(text):
    paste = clean(text)
    facts = read_facts(paste)
    symptoms = find_symptoms(paste, facts.machine)
    return {
        "errors": [(each.signature.code, each.package) for each in symptoms],
        "gpus": [gpu.arch for gpu in facts.cards.gpus],
        "unidentified": facts.cards.unidentified,
        "driver": facts.machine.driver,
        "platform": facts.machine.platform,
        "packages": {name: (p.version, p.variant, p.kernels) for name, p in facts.packages.items()},
    }


@pytest.mark.parametrize("mangling", MANGLINGS)
def test_a_paste_reads_the_same_however_it_was_mangled(mangling):
    for name, (text, *_) in ERRORS.items():
        assert reading(MANGLINGS[mangling](text)) == reading(text), name


@pytest.mark.parametrize("mangling", MANGLINGS)
def test_a_sample_reads_the_same_however_it_was_mangled(shared, mangling):
    for path in (shared / "samples" / "pastes").glob("*.txt"):
        text = path.read_text("utf-8")
        assert reading(MANGLINGS[mangling](text)) == reading(text), path.name


WORKING = pastes.H100 + pip_list("torch==2.10.0", "triton==3.6.0")
UNRELATED = [
    traceback("KeyError: 'labels'", "torch/nn/modules/module.py"),
    "torch.OutOfMemoryError: CUDA out of memory. Tried to allocate 20.00 MiB. GPU 0 has 1 MiB free",
    "RuntimeError: CUDA error: device-side assert triggered",
    "ModuleNotFoundError: No module named 'torchmetrics'",
    "ImportError: libGL.so.1: cannot open shared object file: No such file or directory",
    "ImportError: /x/_ssl.so: undefined symbol: OPENSSL_sk_num",
    "ERROR 03-01 10:00:00 [engine.py:12] the worker died",
    "Segmentation fault (core dumped)",
    "W dso_loader.cc:64] Could not load dynamic library 'libcudart.so.11.0'; dlerror: "
    "libcudart.so.11.0: cannot open shared object file\nValueError: bad shape",
    traceback("ImportError: libGL.so.1: cannot open shared object file", "vllm/a.py", "cv2/b.py"),
    traceback("ImportError: libc.so.6: version `GLIBC_2.33' not found", "cryptography/a.py"),
    traceback("ImportError: DLL load failed while importing _ssl", "requests/a.py"),
    "bash: nvcc: command not found\nKeyError: 1",
    "pg.c:9: fatal error: libpq-fe.h: No such file or directory",
    "urllib.error.HTTPError: HTTP Error 500: on the node with cuda:0, error 100",
    "NCCL INFO NET/Plugin: libnccl-net.so: cannot open shared object file\nKeyError: 1",
    "/usr/bin/ld: cannot find -lcufile: No such file or directory\nKeyError: 1",
    "Skipping import of cpp extensions due to incompatible torch version\nKeyError: 1",
    "Installed CUDA version 12.1 does not match the version torch was compiled with 12.4 but "
    "since the APIs are compatible, accepting this combination\nKeyError: 1",
    # IPython shows the lines around a frame, which were not run.
    '    210     raise AssertionError("Torch not compiled with CUDA enabled")\nTypeError: no',
]


@pytest.mark.parametrize("error", UNRELATED)
@pytest.mark.parametrize("beside", ["", WORKING])
def test_an_unrelated_error_is_unknown_and_gets_no_command(gpupip, error, beside):
    result = gpupip("explain", "--json", stdin=beside + error)
    assert (result.code, result.json["verdict"]) == (3, "unknown"), result
    assert "unknown-error" in result.codes
    assert result.json["hints"] == []


def test_a_fault_is_not_passed_off_as_the_cause_of_an_unrelated_error(gpupip):
    text = pastes.GTX_1080 + pip_list("torch==2.8.0") + UNRELATED[0]
    assert {"no-kernel", "unknown-error"} <= gpupip("explain", "--json", stdin=text).codes


def test_cutlass_on_an_old_gpu_is_blamed_on_xformers_where_that_is_mismatched(gpupip):
    def codes(xformers):
        text = pastes.T4 + pip_list("torch==2.4.0", xformers) + pastes.CUTLASS
        return gpupip("explain", "--json", stdin=text).codes

    assert codes("xformers==0.0.27.post2") == {"no-bfloat16"}
    assert codes("xformers==0.0.23") == {"abi-mismatch"}


@pytest.mark.slow
@pytest.mark.parametrize(
    ("gpu", "last"), [("Tesla K80", 470), ("Tesla P100", 580), ("GeForce GTX 980", 580)]
)
def test_no_advice_names_a_driver_that_has_dropped_the_gpu(gpu, last):
    errors = (pastes.PTX, pastes.OLD_DRIVER.format(10020), "device kernel image is invalid\n")
    advised = []
    for error in errors:
        for torch in ("torch==2.0.1", "torch==2.11.0"):
            text = smi("440.33.01", "10.2", gpu) + error + pip_list(torch)
            found = diagnose(text, Matrix.load())
            advice = [*(each.fix or "" for each in found.findings), *(s.text for s in found.steps)]
            advised += re.findall(r"(?:install driver|up to the) (\d{3})", " ".join(advice))
    assert advised
    assert max(map(int, advised)) <= last


def test_no_driver_is_advised_while_a_gpu_is_unidentified(gpupip):
    text = smi("470.57.02", "11.4", "NVIDIA GeForce ...") + pip_list("torch==2.11.0")
    result = gpupip("explain", stdin=text)
    assert "[driver-too-old]" in result.stdout
    assert "install driver" not in result.stdout


def test_a_jetson_is_sent_to_jetpack_for_its_driver(gpupip):
    text = "GPU 0: Orin (nvgpu) (UUID: 1)\nDriver Version: 540.4.0\ntorch==2.11.0+cu130\n"
    result = gpupip("explain", stdin=text)
    assert "JetPack" in result.stdout
    assert "install driver" not in result.stdout
