"""The ways in which a memory tracer goes wrong, or changes the program that it watches."""

import os

import torch

from harness import MIB, ROOT, line_of, processes_with, python, wait_for
from rankmem._toolchain import torch_flags


def test_other_threads_allocate_and_free_in_one_order(workspace):
    workspace.record_script("""
        import queue, threading
        import rankmem, torch

        rankmem.step()
        handed = queue.Queue(1)

        def produce():
            for _ in range(500):
                handed.put(torch.empty(1000, dtype=torch.uint8))

        threads = [threading.Thread(target=produce) for _ in range(4)]
        for thread in threads:
            thread.start()
        for _ in range(2000):
            handed.get()
        for thread in threads:
            thread.join()
        rankmem.step()
    """)
    step = workspace.steps()[1]
    assert (step["allocations"], step["end_bytes"], step["complete"]) == (2000, 0, True)
    assert 1000 <= step["peak_bytes"] <= 6000


def test_gloos_threads_leave_no_phantom_bytes(workspace):
    workspace.record_script(
        """
        import time
        import torch
        import torch.distributed as dist
        from torch.distributed.algorithms.ddp_comm_hooks.default_hooks import fp16_compress_hook

        dist.init_process_group("gloo")
        model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(512, 512, bias=False))
        model.register_comm_hook(None, fp16_compress_hook)
        optimizer = torch.optim.SGD(model.parameters())
        for _ in range(12):
            optimizer.zero_grad()
            model(torch.ones(512)).sum().backward()
            optimizer.step()
        dist.destroy_process_group()
    """,
        ranks=2,
    )
    # Weights, gradients and the bucket; gloo's two workers may each still hold a half-size copy.
    assert all(3 * MIB <= step["end_bytes"] <= 4 * MIB + 64 for step in workspace.steps())


def test_a_late_start_counts_what_it_can_find_and_says_so(workspace):
    aggregator = workspace.serve()
    script = workspace.script(f"""
        import rankmem, torch

        found = torch.empty(2**20, dtype=torch.uint8)
        hidden = torch.ones(100, requires_grad=True).exp().sum()  # only autograd holds the result
        rankmem.start("{aggregator.address}", "test")
        del found, hidden
        rankmem.step()
    """)
    (line,) = workspace.execute(*python(script)).stderr.splitlines()
    assert "older than start()" in line
    (step,) = workspace.steps()
    assert step["peak_bytes"] >= MIB
    assert step["end_bytes"] == 0
    assert workspace.query("compare", "test")["troubled_ranks"][0]["late_start"]


def test_a_leak_shows_in_every_later_peak_and_a_reused_address_has_no_stale_role(workspace):
    workspace.record_script("""
        import torch

        model = torch.nn.Linear(512, 512, bias=False)
        optimizer = torch.optim.SGD(model.parameters())
        leak = []
        for _ in range(6):
            optimizer.zero_grad(set_to_none=True)
            leak.append(torch.empty(512, 512))  # of the size of the gradient that has just gone
            model(torch.ones(512)).sum().backward()
            optimizer.step()
    """)
    steps = workspace.steps()
    assert [step["peak_bytes"] - steps[0]["peak_bytes"] for step in steps] == [
        n * MIB for n in range(6)
    ]
    assert [step["at_end"]["gradient"] for step in steps] == [MIB] * 6
    assert steps[-1]["at_end"]["unknown"] == 6 * MIB


def test_torch_compile_makes_the_same_graphs(workspace):
    command = python(
        workspace.script("""
        import torch
        from reporting import report
        from torch._dynamo.utils import counters

        graphs = []

        def backend(graph, _inputs):
            graphs.append(graph.code)
            return graph

        model = torch.nn.Sequential(torch.nn.Linear(8, 8), torch.nn.BatchNorm1d(8))
        optimizer = torch.optim.Adam(model.parameters())

        @torch.compile(backend=backend)
        def train(batch):
            optimizer.zero_grad()
            torch.nn.Sequential(torch.nn.ReLU())(model(batch)).sum().backward()
            optimizer.step()

        for size in [4, 4, 6, 7, 4]:
            train(torch.ones(size, 8))
        breaks, compilations = sum(counters["graph_break"].values()), counters["frames"]["total"]
        report(graphs=graphs, breaks=breaks, compilations=compilations)
    """)
    )
    workspace.execute(*command)
    plain = workspace.report()
    workspace.record(*command)
    assert workspace.report() == plain
    assert len(plain["graphs"]) > 1
    assert len(workspace.steps()) == 5


def test_a_forked_child_records_nothing_and_holds_nothing_open(workspace):
    result = workspace.record_script("""
        import os
        import rankmem, torch

        def held():
            links = [os.path.realpath(f"/proc/self/fd/{fd}") for fd in os.listdir("/proc/self/fd")]
            counts = [sum(kind in link for link in links) for kind in ("rankmem-ring", "socket:")]
            return [*counts, "rankmem-ring" in open("/proc/self/maps").read()]

        rankmem.step()
        print(held(), flush=True)
        if os.fork() == 0:
            torch.empty(2**24)
            print(held(), flush=True)
            os._exit(0)
        os.wait()
        rankmem.step()
    """)
    assert result.stdout.splitlines() == ["[1, 1, True]", "[0, 0, False]"]
    assert [step["peak_bytes"] for step in workspace.steps()] == [0, 0]


def test_the_relay_outlives_a_kill_of_the_ranks_whole_group(workspace):
    script = workspace.script("""
        import os, signal
        import rankmem, torch

        os.setpgid(0, 0)
        rankmem.step()
        last = torch.empty(5 * 2**20, dtype=torch.uint8)
        os.killpg(0, signal.SIGKILL)
    """)
    summary = workspace.record(*python(script), status=137).stderr
    assert "stopped without exiting normally" in summary
    peak = workspace.query("peak", "test")
    assert (peak["step"]["finished"], peak["step"]["peak_bytes"]) == (False, 5 * MIB)
    assert peak["sites"][0]["line"] == line_of(script, "last =")


def test_injection_runs_the_sitecustomize_that_it_hides_and_imports_nothing_else(workspace):
    workspace.script("print('hidden')", "sitecustomize.py")
    code = (
        "import sys; print([name for name in sys.modules if name.startswith(('rankmem', 'torch'))])"
    )
    result = workspace.record(*python("-c", code), env={"PYTHONPATH": str(workspace.folder)})
    assert result.stdout == "hidden\n[]\n"


def test_an_overflow_marks_its_steps_and_the_later_ones_are_exact(workspace):
    workspace.record_script(
        """
        import time
        import rankmem, torch

        rankmem.step()
        kept = [torch.empty(10, dtype=torch.uint8) for _ in range(20_000)]
        del kept[100:]
        for _ in range(100):
            time.sleep(0.01)  # slower than the relay
            torch.empty(1, dtype=torch.uint8)
            rankmem.step()
    """,
        env={"RANKMEM_RING_KIB": "32"},
    )
    steps = workspace.steps()
    assert [step["step"] for step in steps] == list(range(101))
    assert not steps[1]["complete"]
    assert (steps[-1]["complete"], steps[-1]["peak_bytes"]) == (True, 1001)
    assert workspace.query("runs")["runs"][0]["lost_events"] > 0


def test_a_hook_needs_no_gil(workspace):
    workspace.record_script("""
        import sys, threading, time
        import rankmem, torch

        factors, product = [torch.eye(300)] * 60, torch.zeros(300, 300)
        seen = product.numpy()
        rankmem.step()
        sys.setswitchinterval(1000)  # from here on, a thread keeps the GIL until it lets go
        thread = threading.Thread(target=lambda: torch.linalg.multi_dot(factors, out=product))
        thread.start()
        deadline = time.monotonic() + 60
        while seen[0, 0] == 0:
            assert time.monotonic() < deadline, "the other thread is waiting for the GIL"
        thread.join()
        rankmem.step()
    """)
    assert workspace.steps()[1]["allocations"] >= 58


def test_the_probe_refuses_to_be_built_with_another_layout_than_torchs(workspace):
    flags = torch_flags()
    assert f"_GLIBCXX_USE_CXX11_ABI={int(torch.compiled_with_cxx11_abi())}" in flags.definitions
    command = [
        "c++",
        "-std=c++20",
        "-E",
        "-o",
        os.devnull,
        f"-I{ROOT}",
        ROOT / "client/probe/torch/annotation_hook.cc",
    ]
    command += [f"-I{folder}" for folder in flags.includes] + [
        f"-D{name}" for name in flags.definitions
    ]
    workspace.execute(*command)
    assert "depends on NDEBUG" in workspace.execute(*command, "-UNDEBUG", status=1).stderr


def test_the_relay_holds_none_of_the_jobs_pipes_needs_no_dev_shm_and_ends_by_itself(workspace):
    name = workspace.folder.name + str(os.getpid())
    aggregator = workspace.serve()
    script = workspace.script(f"""
        import os, rankmem

        os.set_inheritable(os.pipe()[1], True)
        rankmem.start("{aggregator.address}", "{name}")
        print("started", flush=True)
        input()
        os._exit(0)
    """)
    job = workspace.start(*python(script))
    assert job.stdout.readline() == "started\n"
    (relay,) = processes_with(f"--run={name}")
    held = [os.path.realpath(fd) for fd in (relay / "fd").iterdir()]
    assert not any("pipe:" in file for file in held)
    assert "/dev/shm" not in "".join(held) + (relay / "maps").read_text()
    job.communicate("\n")
    wait_for(lambda: not processes_with(f"--run={name}"))


def test_a_rank_that_torchrun_stops_is_not_described_as_killed(workspace):
    summary = workspace.record_script(
        """
        import signal
        import torch.distributed as dist

        dist.init_process_group("gloo")
        dist.barrier()
        if dist.get_rank() == 0:
            raise ValueError
        signal.pause()
        """,
        ranks=2,
        status=1,
    ).stderr.partition("rankmem: run 'test'")[2]
    (rank,) = workspace.query("compare", "test")["troubled_ranks"]
    # Before Linux 6.15, the signal is lost if torchrun reaps the rank at once.
    ending = "was stopped by SIGTERM" if "signal" in rank else "stopped without exiting normally"
    assert f"Rank 1 {ending}." in summary
    assert "kill" not in summary.lower()


def test_a_job_on_rocm_is_told_in_one_line_that_its_gpus_are_not_recorded(workspace):
    result = workspace.record_script("""
        import rankmem, torch

        torch.version.cuda, torch.version.hip = None, "7.0"
        for _ in range(3):
            with rankmem.record():
                torch.ones(1)
            rankmem.step()
    """)
    (line,) = (line for line in result.stderr.splitlines() if "ROCm" in line)
    assert "only CPU memory is recorded" in line
