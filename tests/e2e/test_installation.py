"""What `cmake --install` gives, `rankmem doctor`, and homes that are shared or read-only."""

import re
import shutil
import sys

import pytest

from harness import PROGRAMS, ROOT, TESTS, python, reserve_address
from rankmem._build import probe_library

STEADY = TESTS / "programs/steady.py"
PROJECT = """
    cmake_minimum_required(VERSION 3.22)
    project(outside CXX)
    find_package(rankmem 0.1 REQUIRED)
    add_executable(outside outside.cc)
    target_link_libraries(outside rankmem::client)
"""
SOURCE = """
    #include <ATen/ops/empty.h>
    #include <rankmem/client.h>

    int main() {
      const rankmem::Client memory({.run = "outside"});
      const at::Tensor held = at::empty({1000});
      memory.Step();
    }
"""


def verdicts(workspace, *flags, **options):
    lines = workspace.rankmem("doctor", "--python", sys.executable, *flags, **options).stdout
    return {
        subject: (verdict, text)
        for verdict, subject, text in re.findall(r"(\w+) +(\w+) +(.*)", lines)
    }


def test_an_outside_project_builds_against_an_installation_that_has_been_moved(workspace):
    workspace.execute("cmake", "--install", PROGRAMS.parent, "--prefix", workspace.folder / "first")
    prefix = (workspace.folder / "first").rename(workspace.folder / "moved")
    workspace.script(PROJECT, "CMakeLists.txt")
    workspace.script(SOURCE, "outside.cc")
    workspace.execute("cmake", "-S.", "-Bobjects", "-GNinja", f"-DCMAKE_PREFIX_PATH={prefix}")
    workspace.execute("cmake", "--build", "objects")

    installed, alone = prefix / "bin/rankmem", {"RANKMEM_EXECUTABLE": ""}
    workspace.execute(installed, "run", "--", "objects/outside", env=alone)
    assert workspace.steps("outside")[0]["peak_bytes"] == 4000
    workspace.execute(installed, "run", "--run=python", "--", *python(STEADY, "3"), env=alone)
    assert len(workspace.steps("python")) == 3
    workspace.execute(installed, "report", "python", "--output=report.html")


def test_eight_ranks_that_start_together_compile_the_probe_once(workspace):
    # A compiler that takes its time, keeps count, and has the result ready.
    compiler = workspace.script(
        f"""\
        #!/bin/sh
        for output; do :; done
        case " $* " in
        *" -shared "*) echo linked >>links; sleep 3; cp {probe_library()} "$output" ;;
        esac
        """,
        "compiler",
    )
    compiler.chmod(0o755)
    workspace.script("import torch, rankmem\nrankmem.step()")
    ranks = "for rank in 0 1 2 3 4 5 6 7; do RANK=$rank WORLD_SIZE=8 $0 train.py & done; wait"
    home = {"HOME": str(workspace.folder / "home"), "XDG_CACHE_HOME": "", "RANKMEM_CACHE_DIR": ""}
    result = workspace.record("sh", "-c", ranks, sys.executable, env={**home, "CXX": str(compiler)})
    assert (workspace.folder / "links").read_text() == "linked\n"
    assert result.stderr.count("compiling the probe") == 1
    assert workspace.query("runs")["runs"][0]["ranks"] == 8


def test_a_home_that_cannot_be_written_works_and_so_does_a_host_without_a_compiler(workspace):
    # Permissions do not bind root, but nobody can make a folder within a file.
    variables = dict.fromkeys(
        ["RANKMEM_DATA_DIR", "RANKMEM_CACHE_DIR", "XDG_CACHE_HOME", "XDG_DATA_HOME"], ""
    )
    variables |= {"HOME": "/dev/null", "TMPDIR": str(workspace.folder), "CXX": "absent"}
    found = verdicts(workspace, env=variables, status=1)
    assert found["compiler"] == (
        "FAIL",
        "there is no C++ compiler (absent) to build the library that records allocations. "
        "Install g++, or set CXX to a compiler",
    )

    (own,) = workspace.folder.glob("rankmem-*")
    shutil.copy(probe_library(), own)
    found = verdicts(workspace, "--build-probe", env=variables)
    assert (found["compiler"][0], found["probe"]) == (
        "note",
        ("ok", str(own / probe_library().name)),
    )
    assert "had 1 rank and 3 steps" in workspace.record(*python(STEADY, "3"), env=variables).stderr
    assert "Run 'test'" in workspace.rankmem("peak", "test", env=variables).stdout


def test_the_doctor_tries_the_connection_as_a_rank_would(workspace):
    address = workspace.serve(
        env={"RANKMEM_INGEST_TOKEN": "to-send", "RANKMEM_QUERY_TOKEN": "to-ask"}
    ).address
    found = verdicts(workspace, "--aggregator", address, env={"RANKMEM_INGEST_TOKEN": "to-send"})
    assert [
        found[subject][0]
        for subject in ("python", "torch", "compiler", "headers", "probe", "connection", "queries")
    ] == ["ok"] * 6 + ["note"]
    assert "RANKMEM_QUERY_TOKEN" in found["queries"][1]
    assert "CUDA" in found
    assert workspace.query("runs")["runs"] == []
    for target, remedy in [(address, "RANKMEM_INGEST_TOKEN"), (reserve_address(), "rankmem serve")]:
        lines = workspace.rankmem(
            "doctor", "--python=true", env={"RANKMEM_AGGREGATOR": target}, status=1
        ).stdout
        assert re.match(f"FAIL +connection .*{remedy}", lines)


@pytest.mark.parametrize(
    ("source", "words"),
    [
        ("raise ImportError('no torch')", "no torch. Install it"),
        ("__version__ = '2.4.1+cu121'", "too old"),
    ],
)
def test_the_doctor_names_a_torch_that_will_not_do(workspace, source, words):
    workspace.script(source, "torch.py")
    verdict, text = verdicts(workspace, env={"PYTHONPATH": str(workspace.folder)}, status=1)[
        "torch"
    ]
    assert verdict == "FAIL"
    assert words in text


def test_the_executable_the_package_and_the_manifest_have_one_version(workspace):
    import rankmem

    assert workspace.rankmem("--version").stdout == f"rankmem {rankmem.__version__}\n"
    assert (
        f"image: rankmem:{rankmem.__version__}"
        in (ROOT / "deploy/kubernetes/aggregator.yaml").read_text()
    )
