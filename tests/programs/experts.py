"""Trains a mixture of experts. The router's choices change the sizes and the order of the
allocations in every step. The arguments are the numbers of steps and, optionally, of layers."""

import sys

import torch

WIDTH, EXPERTS, TOKENS = 16, 8, 24


class Mixture(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.router = torch.nn.Linear(WIDTH, EXPERTS)
        self.experts = torch.nn.ModuleList(
            torch.nn.Sequential(
                torch.nn.Linear(WIDTH, 4 * WIDTH),
                torch.nn.GELU(),
                torch.nn.Linear(4 * WIDTH, WIDTH),
            )
            for _ in range(EXPERTS)
        )

    def forward(self, tokens):
        weights, choices = self.router(tokens).softmax(-1).topk(2)
        result = tokens
        for number, expert in enumerate(self.experts):
            rows, places = torch.where(choices == number)
            if len(rows) > 0:
                result = result.index_add(
                    0, rows, expert(tokens[rows]) * weights[rows, places, None]
                )
        return result


def main(steps, layers=1):
    torch.manual_seed(0)
    torch.set_num_threads(1)
    model = torch.nn.Sequential(*(Mixture() for _ in range(layers)))
    optimizer = torch.optim.AdamW(model.parameters())
    for _ in range(steps):
        optimizer.zero_grad()
        model(torch.randn(TOKENS, WIDTH)).square().mean().backward()
        optimizer.step()


main(*map(int, sys.argv[1:]))
