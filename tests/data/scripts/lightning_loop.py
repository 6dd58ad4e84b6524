"""Lightning, as a script for eight GPUs has it."""

import lightning
import torch


class Regression(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.line = torch.nn.Linear(6, 1)

    def training_step(self, rows, _index):
        return (self.line(rows) - rows[:, :1]).square().mean()

    def configure_optimizers(self):
        return torch.optim.Adam(self.parameters())


trainer = lightning.Trainer(
    accelerator="gpu", devices=8, strategy="deepspeed_stage_2", accumulate_grad_batches=2, max_epochs=2, logger=False
)
trainer.fit(Regression(), torch.utils.data.DataLoader(torch.randn(64, 6), batch_size=4))
