"""Trains with Ray Train on a local instance. Run it only in the environment of test_ray.py."""

import argparse
import contextlib
import os
import signal
import tempfile

import ray
import torch
from ray.train import RunConfig, ScalingConfig, TrainingFailedError
from ray.train.torch import TorchTrainer, prepare_model
from reporting import report

STEPS, WIDTH, BATCH = 16, 1024, 256


def train(settings):
    rank = ray.train.get_context().get_world_rank()
    layers = (torch.nn.Linear(WIDTH, WIDTH, bias=False) for _ in range(2))
    model = prepare_model(torch.nn.Sequential(*layers))
    optimizer = torch.optim.AdamW(model.parameters())
    weights = 2 * WIDTH * WIDTH * 4
    # AdamW has two moments, and counts each parameter's steps.
    sizes = {"parameter": weights, "gradient": weights, "optimizer_state": 2 * weights + 2 * 4}
    report(rank, expected=sizes)
    kept = []
    for step in range(STEPS):
        optimizer.zero_grad()
        output = model(torch.randn(BATCH, WIDTH))
        output.square().mean().backward()
        optimizer.step()
        if rank == 1 and settings["fit"] == "leak":
            kept.append(output.detach())
        if rank == 1 and settings["fit"] == "kill" and step == 5:
            os.kill(os.getpid(), signal.SIGKILL)


parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("fits", nargs="+", choices=("healthy", "leak", "kill", "alone"))
options = parser.parse_args()
assert os.path.exists(os.path.expanduser("~/ray_bootstrap_config.yaml")), "see test_ray.py"

# The paths of Ray's sockets must be short, so they cannot be in the test's own folder.
with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
    ray.init(
        address="local",
        num_cpus=3,
        include_dashboard=False,
        object_store_memory=100 * 2**20,
        _node_ip_address="127.0.0.1",
        _temp_dir=folder,
    )
    try:
        for name in options.fits:
            trainer = TorchTrainer(
                train,
                train_loop_config={"fit": name},
                scaling_config=ScalingConfig(num_workers=1 if name == "alone" else 2),
                run_config=RunConfig(storage_path=folder),
            )
            with contextlib.suppress(TrainingFailedError if name == "kill" else ()):
                trainer.fit()
    finally:
        ray.shutdown()
