"""NCCL between the ranks of a simulated job."""

import pytest

from harness import MIB

JOIN = """
        import json, os, time
        import torch
        import torch.distributed as dist
        from reporting import report

        rank = int(os.environ["RANK"])
        torch.cuda.set_device(rank)
        dist.init_process_group("nccl", device_id=torch.device("cuda", rank))

        def gpu(*values, dtype=torch.long):
            return torch.tensor(values, dtype=dtype).cuda()
"""


def test_known_values_and_python_objects_arrive(workspace, simulate):
    source = """
        def reduced(tensor, operation, group=None):
            dist.all_reduce(tensor, getattr(dist.ReduceOp, operation), group)
            return tensor.tolist()

        def received(function, length, *arguments):
            output = gpu(*[0] * length)
            function(output, *arguments)
            return output.tolist()

        report(
            sum=reduced(gpu(rank - 2, 10, dtype=torch.int32), "SUM"),
            least=reduced(gpu(-rank), "MIN"),
            mean=reduced(gpu(rank / 2, dtype=torch.float32), "AVG"),
            gathered=received(dist.all_gather_into_tensor, 3, gpu(rank + 1)),
            scattered=received(dist.reduce_scatter_tensor, 1, gpu(1, 2, 3)),
            exchanged=received(dist.all_to_all_single, 3, gpu(*range(10 * rank, 10 * rank + 3))),
        )
        pair = dist.new_group([0, 2])
        report(pair=reduced(gpu(rank + 1), "SUM", pair) if rank != 1 else None)

        own = {"rank": "x" * 100_000 * rank}
        everyone, at_root, mine = [None] * 3, [None] * 3, [None]
        shared = ["a", {"b": 2}, 3.5] if rank == 1 else [None] * 3
        dist.all_gather_object(everyone, own)
        dist.gather_object(rank * "y", at_root if rank == 2 else None, dst=2)
        dist.broadcast_object_list(shared, src=1)
        dist.scatter_object_list(mine, ["", "z" * 500, [1]] if rank == 0 else None, src=0)
        letter = ["dear", "rank"] if rank == 0 else [None, None]
        if rank == 0:
            dist.send_object_list(letter, dst=2)
        if rank == 2:
            dist.recv_object_list(letter, src=0)
        lengths = [len(each["rank"]) for each in everyone]
        report(lengths=lengths, at_root=at_root, shared=shared, mine=mine, letter=letter)

        # One rank's input is a kernel's result, so no rank may trust the sum.
        computed = gpu(5) + 1 if rank == 1 else gpu(5)
        dist.all_reduce(computed)
        report(computed=computed.item())
        dist.destroy_process_group()
    """
    result = simulate(JOIN + source, ranks=3)
    for rank in range(3):
        assert workspace.report(rank) == {
            "sum": [-3, 30],
            "least": [-2],
            "mean": [0.5],
            "gathered": [1, 2, 3],
            "scattered": [3 * (rank + 1)],
            "exchanged": [rank, 10 + rank, 20 + rank],
            "pair": None if rank == 1 else [4],
            "lengths": [0, 100_000, 200_000],
            "at_root": ["", "y", "yy"] if rank == 2 else [None] * 3,
            "shared": ["a", {"b": 2}, 3.5],
            "mine": [["", "z" * 500, [1]][rank]],
            "letter": [None, None] if rank == 1 else ["dear", "rank"],
            "computed": 0,
        }
    assert result.blind_reads == {"report(computed=computed.item())": 3}
    assert "is not simulated" not in result.stderr


@pytest.mark.parametrize("events", ["early", "late"])
def test_only_a_host_that_waits_for_an_operation_waits_for_the_other_ranks(
    workspace, simulate, events
):
    source = """
        # Were a receive to block, or to hold up another stream, neither rank would get to send.
        groups = [dist.new_group([0, 1]) for _ in range(2)]
        inbox = gpu(0)
        receiving = dist.batch_isend_irecv([dist.P2POp(dist.irecv, inbox, 1 - rank, groups[rank])])
        torch.cuda.current_stream().synchronize()
        sending = dist.batch_isend_irecv(
            [dist.P2POp(dist.isend, gpu(rank + 7), 1 - rank, groups[1 - rank])]
        )
        for work in receiving + sending:
            work.wait()
        report(received=inbox.item())

        if rank == 0:
            time.sleep(1)
            open("prepared", "w").close()
        dist.barrier()
        report(after_barrier=os.path.exists("prepared"))
        free, total = torch.cuda.mem_get_info()
        report(outside_torch=total - free - torch.cuda.memory_reserved())
        dist.destroy_process_group()
    """
    variables = {
        "RANKMEM_SIMULATED_EVENTS": events,
        "RANKMEM_SIMULATED_CONTEXT_MIB": "100",
        "RANKMEM_SIMULATED_NCCL_MIB": "7",
    }
    simulate(JOIN + source, ranks=2, env=variables)
    for rank in range(2):
        expected = {"received": 8 - rank, "after_barrier": True, "outside_torch": 121 * MIB}
        assert workspace.report(rank) == expected


def test_a_rank_that_waits_for_one_that_has_ended_fails_rather_than_hangs(simulate):
    source = """
        dist.barrier()
        if rank == 1:
            os._exit(0)
        dist.barrier()
    """
    result = simulate(JOIN + source, ranks=2, status=1)
    assert "has ended without its part in a NCCL operation" in result.stderr


def test_one_process_can_use_several_gpus(simulate):
    source = """
        import json, torch

        model = torch.nn.DataParallel(torch.nn.Linear(512, 512).cuda())
        model(torch.randn(8, 512, device="cuda")).sum().backward()
        print(json.dumps([torch.cuda.max_memory_allocated(1) > 2**20]))
    """
    assert simulate(source, gpus=2).values == [[True]]
