"""Trains with Hugging Face's Trainer or with Lightning, as their own manuals do."""

import sys

import setups
import torch
from reporting import report
from train import STEPS


def trainer():
    from transformers import Trainer, TrainingArguments

    model = setups.gpt2_model()
    report(expected=setups.sizes(model, setups.fused_adam))
    data = [{"input_ids": row, "labels": row} for row in torch.randint(512, (256, 64)).tolist()]
    arguments = TrainingArguments(
        "output",
        max_steps=STEPS,
        per_device_train_batch_size=4,
        gradient_accumulation_steps=2,
        save_strategy="no",
        report_to=[],
        use_cpu=setups.DEVICE == "cpu",
        disable_tqdm=True,
    )
    Trainer(model, arguments, train_dataset=data).train()


def lightning():
    import lightning

    class Regression(lightning.LightningModule):
        def __init__(self):
            super().__init__()
            self.net = setups.mlp()

        def training_step(self, batch):
            return torch.nn.functional.mse_loss(self.net(batch[0]), batch[1])

        def configure_optimizers(self):
            return torch.optim.Adam(self.parameters())

    class Noise(torch.utils.data.IterableDataset):
        def __iter__(self):
            for _ in range(STEPS):
                yield (
                    torch.randn(setups.BATCH, setups.WIDTH),
                    torch.randn(setups.BATCH, setups.WIDTH),
                )

    model = Regression()
    report(expected=setups.sizes(model, setups.adam))
    quiet = {"logger": False, "enable_checkpointing": False, "enable_progress_bar": False}
    fitter = lightning.Trainer(accelerator=setups.DEVICE, devices=1, max_epochs=1, **quiet)
    fitter.fit(model, torch.utils.data.DataLoader(Noise(), batch_size=None))


if __name__ == "__main__":
    torch.manual_seed(0)
    {"trainer": trainer, "lightning": lightning}[sys.argv[1]]()
