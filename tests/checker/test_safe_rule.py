"""An install's faults count unless a later one certainly replaces it, in the same environment."""

import sys
from pathlib import Path

import pytest

from gpupip.files import parse_toml
from tests.support import frameworks, stack
from tests.support.checking import check_with, notebook, places
from tests.support.world import H100

CASES = parse_toml(Path(__file__).with_name("scripts.toml").read_text("utf-8"), "scripts.toml")
BAD, GOOD = "torch==2.11.0", "torch==2.10.0"
CUDA_12_8 = "FROM nvidia/cuda:12.8.1-runtime-ubuntu24.04\n"


@pytest.fixture
def check(gpupip):
    return check_with(gpupip)


@pytest.mark.parametrize(
    ("verdict", "files"), [(verdict, files) for verdict in CASES for files in CASES[verdict]]
)
def test_what_a_file_of_commands_can_leave_is_judged(check, verdict, files):
    texts = {k: notebook(*v) if isinstance(v, list) else v for k, v in files.items()}
    result = check(texts, "--json", gpu="V100")
    assert result.json["verdict"] == verdict, texts
    assert all(each["line"] for each in result.json["findings"] if each["verdict"] != "runs")


def test_a_branch_that_a_test_of_the_gpu_chooses_is_unknown(check):
    script = "CC=$(nvidia-smi --query-gpu=compute_cap --format=csv,noheader)\n"
    script += f"if [ $CC = 7.0 ]; then\npip install {GOOD}\nelse\npip install {BAD}\nfi"
    result = check({"s.sh": script}, "--json", gpu="V100")
    assert (result.code, places(result, "not-judged")) == (3, ["s.sh:2"]), result
    assert check({"s.sh": script}, gpu="H100").code == 0


def test_each_environment_is_a_variant(check):
    script = f"a/bin/pip install {BAD}\nb/bin/pip install {GOOD}"
    results = check({"s.sh": script}, "--json", gpu="V100").json["files"][0]["results"]
    assert {each["variant"]: each["verdict"] for each in results} == {
        "environment a": "fails",
        "environment b": "runs",
    }
    assert check({"s.sh": script}, "--extra", "b", gpu="V100").code == 0


@pytest.mark.parametrize(
    ("gpu", "driver", "more", "code"),
    [
        ("RTX 4090", "550", "", 1),
        ("RTX 4090", "570", "", 0),
        ("RTX 4090", "550", "ENV NVIDIA_DISABLE_REQUIRE=1\n", 0),
        ("A100", "550", "", 0),
        ("A100", "545", "", 1),
        ("sm_89", "550", "", 3),
    ],
)
def test_an_image_asks_for_a_driver(check, gpu, driver, more, code):
    files = {"Dockerfile": f"{CUDA_12_8}{more}RUN pip install torch==2.8.0"}
    result = check(files, "--json", gpu=gpu, driver=("--driver", driver))
    assert (result.code, places(result, "image-refused")) == (code, ["Dockerfile:1"][:code]), result


def test_an_assumed_driver_must_start_the_image(check):
    result = check(
        {"Dockerfile": f"{CUDA_12_8}RUN pip install torch==2.8.0"}, gpu="A100", driver=()
    )
    assert result.stdout.startswith("Dockerfile: runs with driver 570")


@pytest.mark.parametrize(("gpu", "code"), [("A100", 0), ("RTX A6000", 1)])
def test_a_data_centre_card_uses_the_compatibility_driver_of_the_image(check, gpu, code):
    files = {"Dockerfile": f"FROM nvidia/cuda:13.0.0-base-ubuntu24.04\nRUN pip install {BAD}"}
    assert check(files, gpu=gpu, driver=("--driver", "535")).code == code


@pytest.mark.parametrize("image", ["python:3.8", "pytorch/pytorch:1.13.1-cuda11.6-cudnn8-runtime"])
def test_the_python_and_the_glibc_are_the_images(check, image):
    files = {"Dockerfile": f"FROM {image}\nRUN pip install torch==2.8.0"}
    assert "not-installable" in check(files, "--json", "--python-version", "3.11").codes


def test_an_image_for_another_cpu_fails_only_if_it_is_named(check):
    files = {"Dockerfile": f"FROM --platform=linux/arm64 python:3.12\nRUN pip install {GOOD}"}
    assert places(check(files, "--json"), "image-refused") == ["Dockerfile:1"]
    assert check(files, bare=True).code == 0


EXTENSION = "from torch.utils.cpp_extension import CUDAExtension\nsetup(name='own')"


@pytest.mark.parametrize(
    ("script", "code"),
    [
        (f"pip install {GOOD} ./own", "build-isolation"),
        (f"pip install {GOOD}\npip install --no-build-isolation ./own", None),
        (f"pip install {GOOD}\ncd own; TORCH_CUDA_ARCH_LIST=7.0 python setup.py install", None),
        (
            f"pip install {GOOD}\ncd own; TORCH_CUDA_ARCH_LIST=8.0 python setup.py install",
            "no-kernel",
        ),
    ],
)
def test_a_projects_own_extension_is_compiled_as_the_script_says(check, script, code):
    result = check({"s.sh": script, "own/setup.py": EXTENSION}, "--json", gpu="V100")
    faults = [each["code"] for each in result.json["findings"] if each["verdict"] != "runs"]
    assert faults == ([code] if code else []), result


def test_pins_that_a_function_looks_up_in_a_table_are_read(check):
    setup = f"""_deps = ["numpy", "{BAD}"]
deps = {{b: a for a, b in (re.findall("x", x)[0] for x in _deps)}}
def deps_list(*names):
    return [deps[name] for name in names]
setup(install_requires=deps_list("torch"))"""
    assert places(check({"setup.py": setup}, "--json", gpu="V100"), "no-kernel") == ["setup.py:1"]


@pytest.mark.slow
def test_many_files_give_each_cause_once_in_a_screenful(check):
    files = {f"demo{n}/requirements.txt": f"torch==2.{n % 6 + 1}.0" for n in range(30)}
    files |= {f"n{n}.ipynb": notebook("!pip install tqdm") for n in range(10)}
    result = check({**files, "requirements-arm64.txt": BAD}, bare=True)
    assert len((result.stdout + result.stderr).splitlines()) <= 40, result
    assert result.stderr.count("[no-kernel]") == 1 and "also at demo" in result.stderr
    assert "for another system or device: requirements-arm64.txt" in result.stdout


def test_a_failing_extra_is_told_from_a_failing_default(check):
    project = '[project]\nname = "a"\ndependencies = ["torch>=2.10,<2.11"]\n'
    project += '[project.optional-dependencies]\nfast = ["xformers==0.0.28"]'
    result = check({"pyproject.toml": project}, gpu="V100")
    assert result.stdout.startswith("pyproject.toml: fails only with extra fast"), result


def test_a_narrow_table_keeps_the_package_that_fails(check):
    lines = "torch==2.8.0\ntorchvision==0.23.0\ntorchaudio==2.5.1\nxformers==0.0.32.post2"
    assert "torchaudio" in check({"r.txt": lines}, gpu="H100").stdout.splitlines()[1]


@pytest.mark.parametrize(
    ("image", "verdict"),
    [
        ("nvidia/cuda:12.6.3-runtime-ubuntu22.04", "runs"),
        ("nvidia/cuda:12.6.3-base-ubuntu22.04", "fails"),
        ("nvidia/cuda:11.8.0-runtime-ubuntu22.04", "fails"),
        ("alpine:3.20", "fails"),
    ],
)
def test_an_image_provides_only_the_libraries_that_it_has(gpupip, index, image, verdict):
    index.add(frameworks.ctranslate2())
    Path("Dockerfile").write_text(f"FROM {image}\nRUN pip install ctranslate2")
    python = "--python-version={}.{}".format(*sys.version_info)
    assert gpupip("check", *H100, python, "--json").json["verdict"] == verdict


def test_offline_it_knows_a_torch_that_resolve_has_read(gpupip, index):
    index.add(stack.torch("2.99.0", "cu128"), *stack.runtime("cu128"))
    Path("r.txt").write_text("torch==2.99.0")
    assert gpupip("check", "r.txt", *H100, "--offline").code == 3
    gpupip("resolve", "torch==2.99.0", *H100).ok()
    gpupip("check", "r.txt", *H100, "--offline").ok()


@pytest.mark.parametrize(("cuda", "code"), [("12.9", 0), ("13.0", 1)])
def test_pixis_system_requirement_chooses_the_cuda(check, cuda, code):
    manifest = f'[workspace]\nchannels = ["conda-forge"]\n[system-requirements]\ncuda = "{cuda}"\n'
    files = {"pixi.toml": f'{manifest}[dependencies]\npytorch = "2.11.0"'}
    assert check(files, gpu="V100").code == code
