"""The packages beside torch: what they load is there, is found, and clashes with nothing."""

import collections
import json
import random
import struct
from importlib import metadata
from pathlib import Path

import pytest

from tests.support import elf, frameworks, stack
from tests.support.cli import run
from tests.support.frameworks import ctranslate2, jax, library, native, onnxruntime_gpu
from tests.support.wheels import HOST, sdist, wheel
from tests.support.world import H100, H100_570, RTX_5090

pytestmark = pytest.mark.skipif(HOST != "linux_x86_64", reason="the wheels are for x86-64 Linux")

A100_535 = ("--gpu", "A100", "--driver", "535.183.01")
TORCH_12, TORCH_13 = frameworks.torch("2.40.0", "cu128"), frameworks.torch("2.41.0", "cu130")


@pytest.fixture(autouse=True)
def offered(index, monkeypatch):
    monkeypatch.delenv("LD_LIBRARY_PATH", raising=False)
    monkeypatch.setattr("gpupip.environment.disk.DEFAULT_FOLDERS", ())
    monkeypatch.setattr("gpupip.environment.disk.LD_CACHE", Path("no-cache"))
    index.add(TORCH_12, TORCH_13, *frameworks.nvidia_wheels(12), *frameworks.nvidia_wheels(13))
    index.add(*frameworks.jax_libraries())


@pytest.fixture
def here(gpupip, venv, uv):
    def command(name, *words, machine=H100):
        installer = ["--installer=uv"] if name == "install" or "--fix" in words else []
        return gpupip(name, *words, *installer, *machine, "--python", venv.python, "--json")

    return command


@pytest.fixture
def check(gpupip):
    def command(*lines, machine=H100):
        Path("requirements.txt").write_text("\n".join(lines))
        return gpupip("check", "requirements.txt", *machine, "--json")

    return command


def text(result):
    return json.dumps(result.json["findings"])


def libraries_with_two_owners(venv):
    found = metadata.distributions(path=[str(venv.site_packages)])
    owners = collections.Counter(str(f) for each in found for f in each.files if ".so" in f.name)
    return [path for path, count in owners.items() if count > 1]


class TestFindingLibraries:
    @pytest.fixture
    def opener(self, gcc, index):
        """A ctranslate2 that really calls dlopen."""
        source = '#include <dlfcn.h>\nint opens(void) { return !!dlopen("libcublas.so.12", 2); }'
        Path("a.c").write_text(source)
        run(gcc, "-shared", "-fPIC", "-Wl,--disable-new-dtags,-rpath,$ORIGIN", "a.c", "-ldl").ok()
        code = frameworks.fatbins.section(frameworks.KERNELS)
        index.add(dist := ctranslate2(data=Path("a.out").read_bytes() + code))
        return dist

    @staticmethod
    def opens(venv):
        path = venv.site_packages / "ctranslate2.libs/libctranslate2-1a.so.4"
        script = "import ctypes, sys; print(ctypes.CDLL(sys.argv[1]).opens())"
        return venv.run("-c", script, path).ok().stdout == "1\n"

    @pytest.mark.slow
    @pytest.mark.parametrize("beside", [(), ("torch",), ("torch==2.40.0",)])
    def test_the_real_loader_finds_cublas_after_an_install(self, here, venv, opener, beside):
        assert here("install", "ctranslate2", *beside).ok().json["verdict"] == "runs"
        assert self.opens(venv) and venv.holds(opener)
        assert ("torch" in venv.installed()) == bool(beside)
        assert here("doctor").json["verdict"] == "runs"

    @pytest.mark.slow
    def test_uninstalling_the_generated_distribution_and_mending_that(self, here, venv, opener):
        here("install", "ctranslate2").ok()
        venv.pip("check").ok()
        Path("freeze.txt").write_text(venv.pip("freeze").ok().stdout)
        assert here("install", "-r", "freeze.txt").ok().json["install"] == []
        venv.pip("uninstall", "-y", "gpupip-links").ok()
        assert not self.opens(venv) and venv.holds(opener)
        assert len(list((venv.site_packages / "ctranslate2.libs").iterdir())) == 1
        assert (here("doctor").code, here("guard").code) == (1, 1)
        assert here("doctor", "--fix", "--yes").ok().json["verdict"] == "runs"
        assert self.opens(venv)

    def test_doctor_adds_the_wheel_beside_a_torch_for_another_cuda(self, here, venv, opener):
        venv.unpack(TORCH_13, *frameworks.nvidia_wheels(13), opener)
        broken = here("doctor")
        assert broken.code == 1 and "nvidia-cublas-cu12" in text(broken)
        here("doctor", "--fix", "--yes").ok()
        assert self.opens(venv) and venv.holds(TORCH_13)

    def test_a_file_is_degraded_and_its_line_works(self, check, venv, opener, monkeypatch):
        result = check("ctranslate2", "nvidia-cublas-cu12")
        (finding,) = (each for each in result.json["findings"] if each["code"] == "hidden-library")
        assert result.json["verdict"] == "degraded"
        venv.unpack(opener, frameworks.nvidia_wheel("cublas", "12.8.90")).activate(monkeypatch)
        line = finding["fix"].partition("run: ")[2]
        value = run("sh", "-c", f'{line}; echo "$LD_LIBRARY_PATH"').ok().stdout.strip()
        assert not self.opens(venv)
        monkeypatch.setenv("LD_LIBRARY_PATH", value)
        assert self.opens(venv)

    def test_a_file_without_the_wheel_fails_and_names_it(self, check, opener):
        result = check("torch", "ctranslate2")
        assert result.code == 1 and "nvidia-cublas-cu12" in text(result)

    @pytest.mark.slow
    def test_a_library_that_names_no_folder_gets_them_on_import(self, here, index, venv):
        index.add(onnxruntime_gpu("1.90", 12))
        result = here("install", "onnxruntime-gpu").ok()
        assert "onnxruntime-gpu[cuda,cudnn]" in text(result)
        path = venv.site_packages / "onnxruntime/capi/libonnxruntime_providers_cuda.so"
        script = "import ctypes, sys; {}ctypes.CDLL(sys.argv[1])"
        venv.run("-c", script.format("import onnxruntime; "), path).ok()
        assert venv.run("-c", script.format(""), path).code == 1  # nothing is loaded unasked
        assert here("doctor").json["verdict"] == "runs"

    def test_a_name_without_a_version_is_only_in_a_toolkit(self, here, index, venv, monkeypatch):
        monkeypatch.setattr(
            "gpupip.compat_matrix.binding._USUAL_TOOLKIT", str(Path("cuda").resolve())
        )
        index.add(paddle := native("paddlepaddle-gpu", "2.90", {"paddle/libphi.so": library()}))
        result = here("resolve", "paddlepaddle-gpu", "torch==2.40.0")
        assert result.json["verdict"] == "unknown" and "libcudnn.so" in text(result)
        here("resolve", "paddlepaddle-gpu", "--allow", "system-library").ok()
        venv.unpack(paddle)
        assert "missing-library" in here("doctor").codes
        Path("cuda/lib64").mkdir(parents=True)
        for name in ("libcublas.so", "libcudnn.so"):
            Path("cuda/lib64", name).write_bytes(elf.shared_object())
        assert here("doctor").json["verdict"] == "runs"

    def test_constraints_cannot_add_a_wheel_and_say_so(self, gpupip, opener):
        result = gpupip("constraints", "ctranslate2", *H100).ok()
        assert "nvidia-cublas-cu12" in result.stderr and "LD_LIBRARY_PATH" in result.stderr


class TestOneCudaMajor:
    @pytest.mark.slow
    def test_jax_for_cuda_12_takes_torch_along(self, here, index, venv):
        index.add(*jax("0.90"))
        here("install", "torch", "jax[cuda12]").ok()
        assert venv.holds(TORCH_12) and libraries_with_two_owners(venv) == []

    @pytest.mark.parametrize("words", [["nvidia-cudnn-cu12"], ["plain"]])
    def test_a_runtime_wheel_alone_does_not_break_torch(self, here, index, venv, words):
        index.add(wheel("plain", requires=["nvidia-cudnn-cu12"]))
        venv.unpack(TORCH_13, *frameworks.nvidia_wheels(13))
        result = here("install", *words)
        assert result.code == 1 and "mixed-cuda" in result.codes
        assert venv.holds(frameworks.cudnn("9.10.2.21", 13))

    @pytest.mark.slow
    def test_a_new_torch_keeps_to_the_cuda_of_an_installed_jax(self, here, index, venv):
        index.add(*jax("0.90"))
        here("install", "jax[cuda12]").ok()
        here("install", "torch").ok()
        assert venv.holds(TORCH_12) and libraries_with_two_owners(venv) == []

    def test_a_package_without_gpu_code_takes_torch_along(self, here, index):
        index.add(wheel("plain", requires=["nvidia-cudnn-cu12"]))
        assert here("resolve", "torch", "plain").ok().packages["torch"]["build"] == "cu128"

    def test_pins_that_clash_fail(self, check):
        assert "mixed-cuda" in check("torch==2.41.0", "nvidia-cudnn-cu12==9.10.2.21").codes

    def test_a_framework_backs_off_to_torchs_cuda(self, here, index):
        index.add(onnxruntime_gpu("1.90", 12), onnxruntime_gpu("1.91", 13))
        result = here("resolve", "torch==2.40.0", "onnxruntime-gpu").ok()
        assert result.packages["onnxruntime-gpu"]["version"] == "1.90"

    @pytest.mark.parametrize(
        ("older", "asked", "expected"),
        [
            ("0.89", "jax[cuda12]", ("0.89", "2.40.0")),
            ("0.89", "jax[cuda12]==0.90", ("0.90", "2.30.0")),
            ("0.80", "jax[cuda12]", ("0.90", "2.30.0")),
        ],
    )
    def test_a_small_step_back_spares_torch_a_large_one(self, here, index, older, asked, expected):
        index.add(*jax(older), *jax("0.90", cudnn_floor="9.12"), frameworks.cudnn("9.12.0.1", 12))
        index.add(
            stack.torch(
                "2.30.0", "cu128", with_runtime=False, requires=["nvidia-cuda-runtime-cu12"]
            )
        )
        result = here("resolve", "torch", asked).ok()
        assert tuple(result.packages[name]["version"] for name in ("jax", "torch")) == expected

    def test_a_floor_holds_against_torchs_pin(self, here, venv):
        venv.unpack(TORCH_12, *frameworks.nvidia_wheels(12), *jax("0.90", cudnn_floor="9.12"))
        venv.unpack(*(each for each in frameworks.jax_libraries() if "cu12" in each.name))
        assert "library-too-old" in here("doctor").codes


class TestVariants:
    def test_backing_off_keeps_the_extra_and_names_the_sibling(self, here, index):
        index.add(*jax("0.90"), *jax("0.91", majors=(12, 13)))
        result = here("resolve", "jax[cuda13]", machine=A100_535)
        assert result.code == 1 and "jax[cuda12]" in text(result)

    def test_an_extra_that_no_release_has_is_not_a_cpu_jax(self, here, index):
        index.add(*jax("0.90"))
        assert "cpu-package" in here("resolve", "jax[cuda13]").codes
        assert here("resolve", "jax[cuda13]").code == 1

    def test_a_plain_name_is_said_to_be_the_cpu_build(self, here, index):
        index.add(wheel("spconv"), wheel("app", requires=["spconv"]))
        assert "spconv-cu" in text(here("resolve", "spconv").ok())
        assert "cpu-package" not in here("resolve", "app").ok().codes

    def test_the_gpu_build_wins_the_files_that_it_shares(self, here, index, venv):
        path = "onnxruntime/capi/onnxruntime_pybind11_state.so"
        gpu = native("onnxruntime-gpu", "1.90", {path: library(), "onnxruntime/a.py": ""})
        index.add(gpu, native("onnxruntime", "1.90", {path: elf.shared_object()}))
        here("install", "onnxruntime-gpu", "onnxruntime").ok()
        assert venv.holds(gpu)

    def test_a_minor_bridge_to_torch_brings_no_torch(self, here, index):
        files = {
            "geo/core.so": library(exports=["PyInit_core"]),
            "geo/ops.so": elf.shared_object(needs=["libtorch_cpu.so", "libcudart.so.12"]),
        }
        index.add(native("geo", "1.0", files))
        assert "torch" not in here("resolve", "geo").ok().packages
        assert here("resolve", "geo", "torch").ok().packages["torch"]["build"] == "cu130"

    def test_a_bridge_is_minor_though_it_links_the_wheel_s_own_kernels(self, here, index):
        files = {
            "geo/libgeo.so": library(),
            "geo/core.so": elf.shared_object(needs=["libgeo.so"], exports=["PyInit_core"]),
            "geo/ops.so": elf.shared_object(needs=["libgeo.so", "libtorch_cpu.so"]),
        }
        index.add(native("geo", "1.0", files))
        assert "torch" not in here("resolve", "geo").ok().packages

    @pytest.mark.parametrize(("machine", "verdict"), [(H100, "unknown"), (H100_570, "fails")])
    def test_a_stub_is_judged_by_its_cuda_and_not_built(self, here, index, machine, verdict):
        backend = '[build-system]\nrequires = ["wheel-stub"]\nbuild-backend = "wheel_stub.buildapi"'
        index.add(sdist("solver-cu13", static=False, sources={"pyproject.toml": backend}))
        result = here("resolve", "solver-cu13", machine=machine)
        assert result.json["verdict"] == verdict
        assert ("stub" if verdict == "unknown" else "driver") in text(result)

    def test_the_driver_advised_for_a_stub_is_that_of_its_cuda(self, here, index):
        index.add(sdist("tensorrt", "11.4.0"))
        hints = here("resolve", "tensorrt", machine=H100_570).json["hints"]
        assert "install driver 580 or newer; then tensorrt" in str(hints)


class TestNothingUnseen:
    OLD = library("sm_70 sm_80", rodata=random.Random(0).randbytes(1 << 20))

    def test_kernels_under_a_libs_folder_are_read(self, check, index):
        index.add(native("finder", "1.0", {"finder.libs/libfinder-1a.so": library("sm_70 sm_80")}))
        assert "no-kernel" in check("finder").codes

    def test_a_wheel_that_shows_no_sign_is_named_and_then_read(self, here, index, venv):
        index.add(
            native("quiet", "1.0", {"quiet/core.so": self.OLD}), wheel("app", requires=["quiet"])
        )
        assert "quiet" in text(here("resolve", "app").ok())
        result = here("install", "app")
        assert (result.code, venv.installed()) == (1, {})
        assert "no-kernel" in result.codes

    def test_doctor_reads_it_too(self, here, venv):
        venv.unpack(native("quiet", "1.0", {"quiet/core.so": self.OLD}))
        assert "no-kernel" in here("doctor").codes

    def test_a_package_that_compiles_when_it_runs_is_listed(self, here, index):
        index.add(wheel("deepspeed", requires=["torch"]))
        result = here("resolve", "deepspeed").ok()
        assert "deepspeed" in result.packages and "nvcc" in text(result)

    @pytest.mark.parametrize(("glibc", "code"), [("2.40", None), ("2.41", "executable-stack")])
    def test_an_executable_stack(self, check, index, glibc, code):
        data = bytearray(library())
        struct.pack_into("<I", data, 64 + 2 * 56 + 4, 7)  # the flags of PT_GNU_STACK
        index.add(native("ops", "1.0", {"ops/core.so": bytes(data)}))
        result = check("ops==1.0", machine=(*H100, "--glibc", glibc))
        assert result.codes == ({code} if code else set())

    @pytest.mark.parametrize(("glibc", "code"), [("2.32", None), ("2.31", "glibc-too-old")])
    def test_the_glibc_that_a_library_needs(self, check, index, glibc, code):
        index.add(native("ops", "1.0", {"ops/core.so": library(imports=["GLIBC_2.32"])}))
        result = check("ops==1.0", machine=(*H100, "--glibc", glibc))
        assert result.codes == ({code} if code else set())

    def test_nvrtc_must_know_the_chip(self, check, index):
        files = {"cupy/core.so": library(needs=["libnvrtc.so.12", "libcublas.so.12"])}
        index.add(
            native("cupy-cuda12x", "90", files), frameworks.nvidia_wheel("cuda-nvrtc", "12.4.1")
        )
        pins = ("cupy-cuda12x", "nvidia-cublas-cu12", "nvidia-cuda-runtime-cu12")
        assert check(*pins, "nvidia-cuda-nvrtc-cu12", machine=RTX_5090).code == 0
        result = check(*pins, "nvidia-cuda-nvrtc-cu12==12.4.1", machine=RTX_5090)
        assert result.code == 1 and "nvrtc-too-old" in result.codes


class TestNoFalseRefusals:
    HELPER = stack.extension("fast-mla", "1.0", "cu130", kernels="sm_103a", stem="fast_mla/ops")

    def test_a_helper_for_another_generation(self, here, index):
        server = stack.extension("server", "1.0", "cu130", requires=["fast-mla", "torch"])
        index.add(self.HELPER, server, wheel("wrapper", requires=["fast-mla"]))
        assert here("resolve", "server").ok().json["verdict"] == "runs"
        assert here("resolve", "wrapper").code == here("resolve", "server", "fast-mla").code == 1

    @pytest.mark.parametrize(("pin", "looked_up"), [("==1.0", False), ("", True)])
    def test_two_exact_pins_declare_a_pairing(self, here, index, tmp_path, pin, looked_up):
        index.add(stack.extension("kernels", "1.0", "cu130", torch="2.41.0"))
        index.add(wheel("server", requires=["torch==2.41.0", f"kernels{pin}"]))
        cache = tmp_path / "own-cache"
        assert here("resolve", "server", "--cache-dir", str(cache)).json["verdict"] == "runs"
        assert any(cache.rglob("torch-symbols-*/*")) is looked_up

    @pytest.mark.parametrize(("driver", "verdict"), [("570.124.06", "degraded"), ("580", "runs")])
    def test_a_servers_default_back_end(self, here, index, driver, verdict):
        attention = frameworks.fatbins.section("sm_80 compute_80", isa=(8, 8))
        files = {
            "vllm/_C.so": library(),
            "vllm/_vllm_fa2_C.so": elf.shared_object(fatbins=attention),
        }
        index.add(native("vllm", "0.90", files))
        result = here("resolve", "vllm", machine=("--gpu", "RTX 5090", "--driver", driver)).ok()
        assert result.json["verdict"] == verdict and "FlashAttention 2" in text(result)
        assert ("--attention-backend" in text(result)) == (verdict == "degraded")

    @pytest.mark.parametrize(("version", "compiles"), [("0.7.90", True), ("0.7.91", False)])
    def test_kernels_of_another_version_are_ignored(self, check, index, version, compiles):
        index.add(wheel("flashinfer-python", "0.7.91"), wheel("flashinfer-jit-cache", version))
        codes = check("flashinfer-python", "flashinfer-jit-cache").codes
        assert ("version-lockstep" in codes, "run-time-compiler" in codes) == (False, compiles)

    def test_packages_in_lockstep(self, check, index):
        index.add(wheel("flashinfer-python", "0.6.91"), wheel("flashinfer-cubin", "0.6.90"))
        assert "version-lockstep" in check("flashinfer-python", "flashinfer-cubin").codes
