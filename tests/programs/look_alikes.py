"""One rank runs the healthy program named first, whose memory grows for a good reason."""

import sys

import torch
from torch import nn

WIDTH = 128


def layers(count):
    return nn.Sequential(*(nn.Linear(WIDTH, WIDTH) for _ in range(count)))


def batch(size=64):
    return torch.randn(size, WIDTH)


def update(loss, optimizer):
    loss.backward()
    optimizer.step()
    optimizer.zero_grad()


def lbfgs_history():
    model, inputs, targets = layers(2).insert(1, nn.Tanh()), batch(512), batch(512)
    optimizer = torch.optim.LBFGS(model.parameters(), max_iter=2)

    def closure():
        optimizer.zero_grad()
        loss = nn.functional.mse_loss(model(inputs), targets)
        loss.backward()
        return loss

    for _ in range(20):
        optimizer.step(closure)


def layers_unfrozen_in_turn():
    model = layers(12).requires_grad_(False)
    optimizer = torch.optim.AdamW(model.parameters())
    for step in range(24):
        model[-1 - step // 2].requires_grad_(True)
        model(batch()).square().mean().backward()
        optimizer.step()
        optimizer.zero_grad(set_to_none=False)


def experts_that_get_state_late():
    class Signum(torch.optim.Optimizer):
        @torch.no_grad()
        def step(self):
            for weight in (each for each in experts.parameters() if each.grad is not None):
                mean = self.state[weight].setdefault("mean", torch.zeros_like(weight))
                weight -= 0.01 * mean.lerp_(weight.grad, 0.1).sign()

    experts = layers(30)
    optimizer = Signum(experts.parameters(), {})
    for expert in experts:
        update(expert(batch()).square().mean(), optimizer)


def sparse_gradients_that_accumulate():
    table = nn.Embedding(10_000, WIDTH, sparse=True)
    optimizer = torch.optim.SparseAdam(table.parameters())
    for _ in range(30):
        table(torch.randint(10_000, (128,))).square().mean().backward()
        optimizer.step()


def sequences_that_get_longer():
    cell = nn.GRUCell(WIDTH, WIDTH)
    optimizer = torch.optim.Adam(cell.parameters())
    for length in range(8, 32):
        states = [batch()]
        for _ in range(length):
            states.append(cell(batch(), states[-1]))
        loss = torch.stack(states).square().mean()
        update(loss, optimizer)


def unrolled_without_an_optimizer():
    cell, state = nn.GRUCell(WIDTH, WIDTH), batch()
    for _ in range(40):
        state = cell(batch(), state)
    state.sum().backward()


@torch.no_grad()
def decoding_with_a_cache():
    class Attention(nn.Linear):
        def __init__(self):
            super().__init__(WIDTH, WIDTH)
            self.keys, self.values = [], torch.empty(0, WIDTH)

        def forward(self, query):
            self.keys.append(super().forward(query))
            self.values = torch.cat([self.values, query])
            return (query @ torch.cat(self.keys).T).softmax(1) @ self.values

    model, token = nn.Sequential(*(Attention() for _ in range(12))), batch(8)
    for _ in range(40):
        token = model(token)


@torch.no_grad()
def inference_on_preloaded_batches():
    batches, model = [batch() for _ in range(100)], layers(3)
    torch.cat([model(each).argmax(1) for each in batches])


def features_for_a_linear_probe():
    backbone, probe = layers(2), nn.Linear(WIDTH, 10)
    with torch.no_grad():
        features = [backbone(batch()) for _ in range(30)]
    optimizer = torch.optim.SGD(probe.parameters(), lr=0.01)
    for each in features:
        update(probe(each).square().mean(), optimizer)


def rollouts():
    policy = layers(2)
    optimizer = torch.optim.SGD(policy.parameters(), lr=0.01)
    for _ in range(4):
        states, actions = [], []
        with torch.no_grad():
            for _ in range(40):
                states.append(batch())
                actions.append(policy(states[-1]).argmax(1))
        all_states, all_actions = torch.cat(states), torch.cat(actions)
        for rows in torch.randint(len(all_states), (10, 64)):
            loss = nn.functional.cross_entropy(policy(all_states[rows]), all_actions[rows])
            update(loss, optimizer)


globals()[sys.argv[1]]()
