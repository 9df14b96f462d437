"""Memory assertions in a unit test: which of two ways to pack padded sequences needs less?

pytest -s examples/test_packing.py
"""

import torch

import rankmem

LENGTHS = torch.tensor([200, 180, 90, 40, 30, 20, 10, 5])
WIDTH = 64
PACKED_BYTES = int(LENGTHS.sum()) * WIDTH * 4


def pack_with_a_mask(padded: torch.Tensor, lengths: torch.Tensor) -> torch.Tensor:
    is_real = torch.arange(len(padded))[:, None] < lengths
    return padded.masked_select(is_real[..., None]).view(-1, padded.shape[-1])


def pack_from_views(padded: torch.Tensor, lengths: torch.Tensor) -> torch.Tensor:
    batch_sizes = (torch.arange(len(padded))[:, None] < lengths).sum(1).tolist()
    return torch.cat([row[:size] for row, size in zip(padded, batch_sizes, strict=True)])


def test_packing_from_views_needs_less_memory_than_a_mask() -> None:
    padded = torch.randn(200, len(LENGTHS), WIDTH)

    with rankmem.record() as with_a_mask:
        first = pack_with_a_mask(padded, LENGTHS)
    with rankmem.record() as from_views:
        second = pack_from_views(padded, LENGTHS)
    print(with_a_mask, from_views, sep="\n\n")

    expected = torch.nn.utils.rnn.pack_padded_sequence(padded, LENGTHS).data
    assert torch.equal(first, expected)
    assert torch.equal(second, expected)

    # Both leave only their result, but the mask is first blown up to the size of the padded input.
    assert with_a_mask.remaining.bytes == from_views.remaining.bytes == PACKED_BYTES
    assert from_views.peak_bytes == PACKED_BYTES < with_a_mask.peak_bytes
    (result,) = from_views.allocations.filter(min_bytes=PACKED_BYTES)
    assert "pack_from_views > aten::cat" in result.name
