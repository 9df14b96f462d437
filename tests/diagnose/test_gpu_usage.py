"""The real probe, relay and aggregator, with doubles of the CUDA driver, NVML and NCCL."""

import re

import pytest

from harness import MIB, PROGRAMS, wait_for

DOUBLES = PROGRAMS.parent / "doubles"
pytestmark = pytest.mark.skipif(
    not DOUBLES.exists(), reason="this torch came without NCCL's header"
)

NOT_AVAILABLE = 2**64 - 1
# 100 MiB of tensors in blocks of 102, out of a reserve of 160.
TRAINING = [f"alloc 4096 {100 * MIB}", f"statistics {160 * MIB} {102 * MIB} 0"]
PARTS = [
    "tensor",
    "rounding",
    "free_cache",
    "nccl",
    "remainder",
    "other_processes",
    "device_wide",
    "free",
]


class Rank:
    def __init__(self, workspace, *lines, nccl="nccl", rank=0, **variables):
        self.workspace, self.rank = workspace, rank
        self.nvml_file = workspace.folder / f"nvml-{rank}"
        libraries = [DOUBLES / "cuda/libcuda.so.1", DOUBLES / nccl / "libnccl.so.2"]
        environment = {
            "LD_PRELOAD": " ".join(map(str, libraries)),
            "LD_LIBRARY_PATH": str(DOUBLES / "nvml"),
            "DOUBLE_DEVICES": "21",  # CUDA's first is NVML's second
            "DOUBLE_CONTEXTS": "0",
            "DOUBLE_NVML_FILE": str(self.nvml_file),
            "RANKMEM_AGGREGATOR": workspace.aggregator.address,
            "RANKMEM_RUN": "test",
            "RANK": str(rank),
            "WORLD_SIZE": "2",
        }
        self.process = workspace.start(PROGRAMS / "feed_cuda_trace", env=environment | variables)
        self.feed(*lines)

    def feed(self, *lines):
        print(*lines, sep="\n", file=self.process.stdin, flush=True)

    def usage(self, wanted="uuid", device="cuda:0"):
        """Takes steps until one has the wanted figure."""

        def latest():
            self.feed("step")
            result = self.workspace.rankmem("steps", "test", "--rank", self.rank, status=None)
            steps = (
                self.workspace.steps(rank=self.rank, device=device)
                if result.returncode == 0
                else []
            )
            return steps and wanted in steps[-1].get("gpu_usage", {}) and steps[-1]["gpu_usage"]

        return wait_for(latest)

    def driver_says(self, used_mib, *processes):
        self.nvml_file.write_text(" ".join(map(str, [used_mib, *processes])))


def mebibytes(usage):
    return {part: usage[f"{part}_bytes"] / MIB for part in PARTS if f"{part}_bytes" in usage}


def test_the_parts_add_up_to_the_capacity_of_the_device_with_that_uuid(workspace):
    rank = Rank(workspace, *TRAINING, f"communicator 0 {30 * MIB} 0 0")
    rank.driver_says(900, 1, 190 * MIB, rank.process.pid, 700 * MIB)
    usage = rank.usage("capacity_bytes")
    parts = {
        "tensor": 100,
        "rounding": 2,
        "free_cache": 58,
        "nccl": 30,
        "remainder": 510,
        "other_processes": 200,
        "free": 1100,
    }
    assert (mebibytes(usage), usage["capacity_bytes"]) == (parts, 2000 * MIB)

    scrape = workspace.aggregator.scrape()
    series = re.findall(r'rankmem_usage_bytes{.*device="cuda:0",part="(\w+)"} (\S+)', scrape)
    assert sum(float(value) for _, value in series) == 2000 * MIB
    step = workspace.steps(device="cuda:0")[-1]["step"]
    assert re.search(
        r"510.0 MiB +remainder", workspace.rankmem("usage", "test", "--step", step).stdout
    )


@pytest.mark.parametrize("listed", ["the host's ids", "0 bytes", "not available", "a namesake"])
def test_in_a_container_the_rest_is_labelled_device_wide(workspace, listed):
    rank = Rank(workspace, *TRAINING)
    sizes = {"0 bytes": 0, "not available": NOT_AVAILABLE, "a namesake": 20 * MIB}
    rank.driver_says(
        900, *((rank.process.pid, sizes[listed]) if listed in sizes else (1, 700 * MIB))
    )
    parts = {"tensor": 100, "rounding": 2, "free_cache": 58, "device_wide": 740, "free": 1100}
    assert mebibytes(rank.usage("capacity_bytes")) == parts


def test_without_nvml_its_figures_are_not_known(workspace):
    usage = Rank(workspace, *TRAINING, LD_LIBRARY_PATH="").usage()
    assert mebibytes(usage) == {"tensor": 100, "rounding": 2, "free_cache": 58}
    table = workspace.rankmem("usage", "test").stdout
    for part in ("nccl", "remainder", "other_processes", "free", "capacity"):
        assert re.search(rf"not known +{part}\b", table)


def test_communicators_that_share_their_buffers_count_once_and_unready_ones_are_not_asked(
    workspace,
):
    # One with a child and a grandchild, an equal one, another GPU's, and one in progress.
    fields = ["0 30 0 0", "0 30 0 1", "0 30 0 2", "0 30 0 0", "1 7 0 0", "0 5 7 0"]
    rank = Rank(workspace, *TRAINING, *(f"communicator {line}" for line in fields))
    assert rank.usage()["nccl_bytes"] == 60
    assert rank.usage(device="cuda:1")["nccl_bytes"] == 7


@pytest.mark.parametrize(
    ("second_bytes", "options"),
    [(30, {"nccl": "old_nccl"}), (30, {"NCCL_CUMEM_ENABLE": "0"}), (0, {})],
    ids=["before 2.29.7", "without cuMem", "one counts nothing"],
)
def test_where_nccl_cannot_tell_its_share_is_not_known(workspace, second_bytes, options):
    communicators = ["communicator 0 30 0 0", f"communicator 0 {second_bytes} 0 0"]
    assert "nccl_bytes" not in Rank(workspace, *TRAINING, *communicators, **options).usage()


def test_a_context_on_another_ranks_gpu_is_found_by_its_uuid(workspace):
    Rank(workspace, *TRAINING).usage()
    Rank(workspace, *TRAINING, rank=1, DOUBLE_DEVICES="12", DOUBLE_CONTEXTS="01").usage(
        device="cuda:1"
    )
    (problem,) = workspace.query("diagnose", "test")["problems"]
    assert [problem[name] for name in ("kind", "cause", "ranks", "device")] == [
        "foreign_device",
        "context",
        [1],
        "cuda:1",
    ]


# There is room for 170 MiB. Expandable segments take pages of 20 MiB, so 100 and 65 would take 180.
@pytest.mark.parametrize(
    ("request_mib", "cause"), [(45, "fragmentation"), (65, "capacity"), (71, "capacity")]
)
def test_a_failure_is_fragmentation_if_expandable_segments_would_have_made_room(
    workspace, request_mib, cause
):
    rank = Rank(workspace, *TRAINING, f"oom {10 * MIB} {request_mib * MIB}")
    rank.process.communicate()
    problem = workspace.query("diagnose", "test")["problems"][0]
    assert (problem["kind"], problem["cause"]) == ("out_of_memory", cause)
    assert ("expandable_segments:True" in problem["advice"]) == (cause == "fragmentation")
