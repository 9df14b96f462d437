"""This module finds one rank of each further stage of a pipeline, for the report.

A pipeline shows in the group of a PipelineStage, in the name of a process group, or in the rank's
messages: the first stage sends activations to one rank, which answers with gradients of their size.
The last of these sources counts only where the others know nothing.
"""

import re
from collections.abc import Sequence
from typing import Any

from rankmem_simulator.alone import ending

_PIPELINE_NAME = re.compile(r"(mesh_)?(pp|pipe|pipeline(_model)?(_parallel)?(_group)?)", re.I)
# A smaller message is a loss, a count or a shape, and no activation.
_MIN_ELEMENTS = 8

_is_declared = False
# The ranks that would be the pipeline if a peer were the next stage, by the messages of that peer.
_sent: dict[tuple[int, int], Sequence[int]] = {}
_received: set[tuple[int, int]] = set()


def note_group(members: Sequence[int], description: str) -> None:
    if _PIPELINE_NAME.fullmatch(description):
        note_pipeline(members)


def note_pipeline(members: Sequence[int]) -> None:
    global _is_declared
    if len(members) > 1:
        _is_declared = True
        _report(members, is_known=True)


def note_message(members: Sequence[int], rank: int, peer: int, tensor: Any, is_sent: bool) -> None:
    """`rank` and `peer` are indices of `members`."""
    if _is_declared or tensor.numel() < _MIN_ELEMENTS or not tensor.is_floating_point():
        return
    message = (members[peer], tensor.numel())
    if not is_sent:
        _received.add(message)
    elif peer > rank:
        _sent[message] = members[rank :: peer - rank]
    # A ring of ranks, as in ring attention, receives from another rank than it sends to.
    answered = {source for source, _ in _received & _sent.keys()}
    earlier = {source for source, _ in _received if source < members[rank]}
    others = {source for source, _ in _received} - answered - earlier
    if len(answered) == 1 and not others:
        _report(_sent[min(_received & _sent.keys())], is_known=True)
    else:
        _report((), is_known=not _sent and not others)


def _report(members: Sequence[int], is_known: bool) -> None:
    later = members[members.index(ending.RANK) + 1 :] if ending.RANK in members else ()
    ending.report.update(ranks_to_plan=list(later), stages_known=is_known)
