"""This module lets a stage of `torch.distributed.pipelining` run without its neighbours.

Before the first step, each stage tells the next one the shapes of its outputs, and hears back those
of their gradients. The answer of a stage that is planned later is known without it, since a
gradient is like its tensor. A rank with several stages also needs inputs from later ranks. It
assumes that the stages between keep the shapes, and the rank that knows them checks that.
"""

import dataclasses
import functools
from pathlib import Path
from typing import Any

import torch.distributed as dist

from rankmem_simulator.alone import ending, exchange, reads, stages

_sent_forward: list[Any] = []


def _assumption_path(stage_index: int) -> Path:
    return Path(ending.FOLDER, f"assumed-inputs-{stage_index}")


def _describe(message: Any) -> str:
    return repr([(tuple(meta.shape), meta.dtype) for meta in message.forward_metas])


def _watch_groups(module: Any) -> None:
    initialize = module._PipelineStageBase.__init__

    @functools.wraps(initialize)
    def initialize_and_note(stage: Any, *args: Any, **kwargs: Any) -> None:
        initialize(stage, *args, **kwargs)
        stages.note_pipeline(dist.get_process_group_ranks(stage.group or dist.group.WORLD))

    module._PipelineStageBase.__init__ = initialize_and_note


def _answer_for_neighbours(module: Any) -> None:
    send, receive = module.PipelineStage._send_meta, module.PipelineStage._recv_meta

    def send_meta(stage: Any, meta: Any, dst_stage: int) -> None:
        if dst_stage > stage.stage_index:
            _sent_forward.append(meta)
            assumed = _assumption_path(dst_stage)
            if assumed.exists() and assumed.read_text() != _describe(meta):
                reads.note_uncertain(f"the shapes that were assumed for stage {dst_stage}'s inputs")
        send(stage, meta, dst_stage)

    def receive_meta(stage: Any, src_stage: int) -> Any:
        if src_stage > stage.stage_index:
            gradients = (
                dataclasses.replace(output, requires_grad=False) if output.requires_grad else None
                for output in stage._stage_meta.outputs
            )
            return module._StageBackwardMeta(backward_metas=tuple(gradients))
        source = stage._resolve_peer_global_rank(src_stage)
        group = _group_between(stage, src_stage)
        if exchange.has_objects(group, dist.get_group_rank(group, source), group.rank(), 1):
            return receive(stage, src_stage)
        exchange.note_missing(source, f"the shapes of stage {src_stage}'s outputs")
        if not _sent_forward:
            ending.stop("needs_rank", ending.missed_messages[-1])
        _assumption_path(stage.stage_index).write_text(_describe(_sent_forward[-1]))
        return _sent_forward[-1]

    module.PipelineStage._send_meta, module.PipelineStage._recv_meta = send_meta, receive_meta


def _group_between(stage: Any, src_stage: int) -> Any:
    has_edges = hasattr(stage, "_get_p2p_group")
    group = stage._get_p2p_group(src_stage, stage.stage_index) if has_edges else stage.group
    return group or dist.group.WORLD


def adapt(module: Any) -> None:
    _watch_groups(module)
    if hasattr(module.PipelineStage, "_recv_meta"):  # Older stages only pass shapes forward.
        _answer_for_neighbours(module)
