"""Trains one model on a GPU, in the way that the argument names."""

import sys

import torch
from reporting import report
from torch import nn

STEPS, WIDTH, BATCH = 12, 256, 8192


def make_model():
    blocks = (nn.Sequential(nn.Linear(WIDTH, WIDTH), nn.GELU()) for _ in range(4))
    return nn.Sequential(*blocks).cuda()


def train(model, batch, optimizer):
    optimizer.zero_grad()
    model(batch).sum().backward()  # the forward pass
    optimizer.step()


def whole_step(model, batch, optimizer):
    side = torch.cuda.Stream()
    side.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(side):
        for _ in range(3):
            train(model, batch, optimizer)
    torch.cuda.current_stream().wait_stream(side)
    graph = torch.cuda.CUDAGraph()
    optimizer.zero_grad()
    with torch.cuda.graph(graph, stream=side):
        train(model, batch, optimizer)
    for _ in range(STEPS - 4):
        graph.replay()
    return graph


def main(how):
    model, batch = make_model(), torch.randn(BATCH, WIDTH, device="cuda")
    optimizer = torch.optim.AdamW(model.parameters(), capturable=True)
    if how == "callables":
        model = torch.cuda.make_graphed_callables(model, (batch,))
    elif how in ("default", "reduce-overhead"):
        model = torch.compile(model, mode=how)
    if how == "whole_step":
        model = whole_step(model, batch, optimizer)
    else:
        for _ in range(STEPS):
            train(model, batch, optimizer)
    report(
        segments=[
            {key: segment[key] for key in ("segment_pool_id", "total_size", "active_size")}
            for segment in torch.cuda.memory_snapshot()
        ]
    )


main(sys.argv[1])
