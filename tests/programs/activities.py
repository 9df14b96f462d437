"""A job that is busy with every activity in turn, and has three models and two tags."""

import io

import torch
from reporting import nbytes, report
from torch import nn

import rankmem

WIDTH, MIB = 256, 2**20


class Net(nn.Module):
    """Its first layer is frozen, and runs without gradients."""

    def __init__(self):
        super().__init__()
        self.backbone = nn.Linear(WIDTH, WIDTH).requires_grad_(False)
        self.head = nn.Linear(WIDTH, WIDTH)

    def forward(self, x):
        with torch.no_grad():
            features = self.backbone(x)
        return self.head(features)


class Checkpoint:
    def __reduce__(self):
        return int, (torch.empty(40 * MIB, dtype=torch.uint8).numel(),)


def batch(mebibytes):
    return torch.zeros(mebibytes * MIB // 4 // WIDTH, WIDTH)


def generate(model):
    with torch.no_grad():
        model(batch(5))


def validate(model):
    model(batch(2))  # with gradients, by mistake


def main():
    torch.empty(50 * MIB, dtype=torch.uint8)
    teacher = Net()
    student = Net()
    helpers = {"critic": nn.Sequential(nn.Linear(WIDTH, 1))}
    with rankmem.tag("moving average", category="optimizer_state"):
        average = student.head.weight.detach().clone()
    optimizer = torch.optim.SGD(student.head.parameters())
    report(weights=nbytes(student.parameters()), average=nbytes([average]))
    for step in range(8):
        # One line runs the model for training and for evaluation, as in PyTorch's tutorial.
        for trains in (False, True) if step == 2 else (True,):
            with torch.set_grad_enabled(trains):
                with rankmem.tag("batch"):
                    data = batch(1 if trains else 10)
                with torch.no_grad():
                    target = teacher(data) + helpers["critic"](data)
                loss = nn.functional.mse_loss(student(data), target)
            del data, target
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        if step == 3:
            generate(student)
        elif step == 4:
            torch.save(Checkpoint(), io.BytesIO())
        elif step == 5:
            validate(student)


if __name__ == "__main__":
    main()
