"""The GPUs that a simulated job sees, and what `rankmem run` refuses."""

import re
import shutil
import subprocess
import sysconfig
from pathlib import Path

import pytest

from harness import EXECUTABLE, MIB, ROOT, python

NVIDIA = Path(sysconfig.get_path("purelib"), "nvidia")
SIMULATOR = Path(EXECUTABLE).parents[1] / "share/rankmem/simulator/librankmem_simulator.so"
CONTEXT = 520 * MIB

# These scripts ask the driver itself, and so need not wait for torch's import.
DESCRIBE = """
    import ctypes, json

    driver = ctypes.CDLL("libcuda.so.1")

    def ask(function, *arguments):
        answer = ctypes.c_int64()
        assert getattr(driver, function)(ctypes.byref(answer), *arguments) == 0
        return answer.value

    capability = [ask("cuDeviceGetAttribute", attribute, 0) for attribute in (75, 76)]
    print(json.dumps([ask("cuDeviceGetCount"), ask("cuDeviceTotalMem_v2", 0), capability]))
"""


@pytest.mark.parametrize(
    ("name", "nominal_gibibytes", "capability"),
    [
        ("A100-40", 40, [8, 0]),
        ("a100_80gb", 80, [8, 0]),
        ("H100", 80, [9, 0]),
        ("NVIDIA H200", 141, [9, 0]),
        ("b200", 180, [10, 0]),
        ("L4", 24, [8, 9]),
        ("RTX 3090", 24, [8, 6]),
        ("rtx4090", 24, [8, 9]),
    ],
)
def test_each_model_has_its_capacity_and_capability(simulate, name, nominal_gibibytes, capability):
    ((count, capacity, seen),) = simulate(DESCRIBE, "--gpu", name, gpus=3).values
    assert (count, seen) == (3, capability)
    assert 0.9 * nominal_gibibytes < capacity / 2**30 < nominal_gibibytes


def test_the_launchers_own_choice_of_devices_does_not_apply(simulate):
    result = simulate(DESCRIBE, "--gpu-memory=4096MiB", gpus=2, env={"CUDA_VISIBLE_DEVICES": ""})
    assert result.values == [[2, 4096 * MIB, [9, 0]]]


def test_processes_on_one_gpu_compete_for_it_and_nvml_sees_them(workspace, simulate):
    neighbour = workspace.script(
        """
        import ctypes, sys

        address, size = ctypes.c_void_p(), ctypes.c_size_t(2**31)
        print(ctypes.CDLL(None).cudaMalloc(ctypes.byref(address), size), flush=True)
        sys.stdin.read()
        """,
        "neighbour.py",
    )
    result = simulate(
        f"""
        import json, os, subprocess, sys, torch

        # It has the second GPU as its first, and no PYTHONPATH.
        variables = os.environ | {{"CUDA_VISIBLE_DEVICES": "1", "PYTHONPATH": ""}}
        pipes = dict(stdin=subprocess.PIPE, stdout=subprocess.PIPE)
        other = subprocess.Popen([sys.executable, "{neighbour}"], env=variables, **pipes)
        assert other.stdout.readline() == b"0\\n"
        free = [torch.cuda.mem_get_info(device)[0] for device in (0, 1)]
        try:
            torch.empty(2**31, dtype=torch.uint8, device="cuda:1")
        except torch.OutOfMemoryError as error:
            blamed = f"Process {{other.pid}} has 2.51 GiB memory in use" in str(error)
        other.kill()
        os.waitid(os.P_PID, other.pid, os.WEXITED | os.WNOWAIT)  # it is dead, and not yet reaped
        torch.empty(2**31, dtype=torch.uint8, device="cuda:1")
        print(json.dumps([free, blamed, torch.cuda.device_count()]))
        """,
        "--gpu-memory=4GiB",
        gpus=2,
    )
    assert result.values == [[[2**32 - CONTEXT, 2**31 - 2 * CONTEXT], True, 2]]


def test_a_program_built_for_cuda_12_gets_its_own_structures(workspace):
    source = workspace.script(
        """
        #include <cuda_runtime_api.h>
        #include <cstdio>
        int main() {
          cudaDeviceProp properties;
          cudaGetDeviceProperties(&properties, 1);
          cudaStream_t stream;
          cudaStreamCreate(&stream);
          cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal);
          cudaStreamCaptureStatus status;
          cudaStreamGetCaptureInfo(stream, &status);
          int version;
          cudaRuntimeGetVersion(&version);
          std::printf("%d %d.%d %d %d", version / 1000, properties.major, properties.minor,
                      properties.multiProcessorCount, status == cudaStreamCaptureStatusActive);
        }
        """,
        "old.cc",
    )
    runtime = NVIDIA / "cuda_runtime"
    flags = [f"-I{runtime}/include", f"-I{NVIDIA}/cu13/include", f"-Wl,-rpath,{runtime}/lib"]
    workspace.execute("c++", source, *flags, runtime / "lib/libcudart.so.12", "-o", "old")
    workspace.simulate(2, "--gpu=L4")
    assert workspace.record("./old").stdout == "12 8.9 58 1"


def test_a_function_that_is_not_simulated_fails_and_is_named_once(simulate):
    result = simulate("""
        import ctypes, json, os

        if os.fork() != 0:
            os.wait()
        library = ctypes.CDLL(None)
        print(json.dumps([library.cudaMallocManaged(), library.cudaMallocManaged()]))
    """)
    assert result.values == [[801, 801]] * 2
    assert result.stderr.count("cudaMallocManaged is not simulated") == 1
    assert "The job used something that is not simulated: cudaMallocManaged." in result.stderr


def symbols(library, selection):
    listing = subprocess.run(["nm", "-D", selection, library], capture_output=True, text=True)
    return {line.split()[-1].partition("@")[0] for line in listing.stdout.splitlines()}


def test_no_call_of_torchs_reaches_a_real_library_unless_that_was_reviewed():
    libraries = Path(sysconfig.get_path("purelib"), "torch/lib").glob("*.so")
    called = set().union(*(symbols(library, "--undefined-only") for library in libraries))
    ours = {
        name for name in called if re.match(r"(_*cuda|cublas|cudnn|nccl|cu(?!File))[A-Z]", name)
    }
    assert len(ours) > 300
    reviewed = (ROOT / "client/simulator/libraries/without_behaviour.txt").read_text()
    left = reviewed.partition("[is left to the real library]")[2].partition("\n[")[0].split()
    assert ours - symbols(SIMULATOR, "--defined-only") - set(left) == set()


def test_the_simulator_lends_no_cpp_symbols_to_the_job_and_needs_only_the_c_library():
    assert [name for name in symbols(SIMULATOR, "--defined-only") if name.startswith("_Z")] == []
    assert [name for name in symbols(SIMULATOR, "--undefined-only") if name.startswith("_Z")] == []


def test_a_real_driver_cannot_open_its_device(simulate):
    source = """
        import errno, json, os

        try:
            os.open("/dev/nvidiactl", os.O_RDWR)
        except OSError as error:
            print(json.dumps([errno.errorcode[error.errno]]))
    """
    assert simulate(source, "--allow-writes").values == [["ENODEV"]]


def test_an_installation_may_have_a_space_in_its_path(workspace):
    prefix = workspace.folder / "my tools"
    shutil.copytree(SIMULATOR.parent, prefix / "share/rankmem/simulator")
    (prefix / "share/rankmem/client").symlink_to(ROOT / "client")
    (prefix / "bin").mkdir()
    executable = shutil.copy(EXECUTABLE, prefix / "bin")
    command = python(workspace.script(DESCRIBE))
    assert workspace.execute(executable, "run", "--simulate-gpus=4", *command).stdout[:3] == "[4,"


def test_a_torch_without_cuda_is_told_what_to_install(workspace, simulate):
    # All that the check reads of such a build.
    (workspace.folder / "torch").mkdir()
    workspace.script("from torch import version", "torch/__init__.py")
    workspace.script("__version__ = '2.9.0+cpu'\ncuda = None", "torch/version.py")
    result = simulate("import torch; print('[]')", status=1)
    assert result.values == []
    assert "torch 2.9.0+cpu has no CUDA" in result.stderr
    assert "pip install --force-reinstall torch" in result.stderr


def test_an_installation_without_the_simulator_says_how_to_get_it(workspace):
    prefix = workspace.folder / "prefix"
    (prefix / "bin").mkdir(parents=True)
    (prefix / "share/rankmem").mkdir(parents=True)
    (prefix / "share/rankmem/client").symlink_to(ROOT / "client")
    executable = shutil.copy(EXECUTABLE, prefix / "bin")
    result = workspace.execute(executable, "run", "--simulate-gpus=1", "--", "true", status=1)
    assert "without RANKMEM_SIMULATOR=OFF" in result.stderr


@pytest.mark.parametrize(
    ("flags", "variables", "complaint"),
    [
        (["--simulate-gpus=0"], {}, "--simulate-gpus"),
        (["--simulate-gpus=65"], {}, "--simulate-gpus"),
        (["--gpu=H100"], {}, "requires --simulate-gpus"),
        (["--allow-writes"], {}, "requires --simulate-gpus"),
        (["--simulate-gpus=1", "--gpu=A100"], {}, "choose among A100-40, A100-80, H100"),
        (["--simulate-gpus=1", "--gpu-memory=lots"], {}, "--gpu-memory"),
        (["--simulate-gpus=1", "--gpu-memory=80MiB"], {}, "more than the 520.0 MiB"),
        (["--simulate-gpus=1"], {"RANKMEM_SIMULATED_EVENTS": "lazy"}, "early or late"),
        (["--simulate-gpus=1"], {"RANKMEM_SIMULATED_NCCL_MIB": "1G"}, "whole number of MiB"),
        (["--simulate-gpus=1"], {"TMPDIR": "/nonexistent"}, "set TMPDIR"),
    ],
)
def test_a_wrong_setting_is_named_and_nothing_runs(workspace, flags, variables, complaint):
    result = workspace.rankmem("run", *flags, "--", "echo", "ran", status=None, env=variables)
    assert result.returncode != 0
    assert (result.stdout, complaint in result.stderr) == ("", True), result.stderr


def test_a_user_object_lives_as_long_as_an_instance_of_its_graph(simulate):
    result = simulate("""
        import ctypes, json
        from ctypes import byref, c_void_p

        runtime, destroyed, seen = ctypes.CDLL(None), [], []
        destroy = ctypes.CFUNCTYPE(None, c_void_p)(destroyed.append)
        stream, graph, instance, thing = (c_void_p() for _ in range(4))
        for function, *arguments in [
            ("cudaStreamCreate", byref(stream)),
            ("cudaStreamBeginCapture", stream, 0),
            ("cudaStreamEndCapture", stream, byref(graph)),
            ("cudaUserObjectCreate", byref(thing), c_void_p(7), destroy, 2, 1),
            ("cudaGraphRetainUserObject", graph, thing, 1, 1),  # moves one of the two references
            ("cudaUserObjectRelease", thing, 1),
            ("cudaGraphInstantiate", byref(instance), graph, ctypes.c_uint64()),
            ("cudaGraphDestroy", graph),
            ("cudaGraphExecDestroy", instance),
        ]:
            assert getattr(runtime, function)(*arguments) == 0, function
            seen.append(list(destroyed))
        print(json.dumps(seen))
    """)
    assert result.values == [[[]] * 8 + [[7]]]
