"""Lightning, with a ModelCheckpoint after each epoch. On SIGTERM it exits with 0."""

import lightning
import numpy as np
import torch
from lightning.pytorch.callbacks import ModelCheckpoint
from torch import nn
from torch.utils.data import DataLoader, TensorDataset


class Regression(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.layers = nn.Sequential(nn.Linear(8, 16), nn.ReLU(), nn.Linear(16, 1))

    def training_step(self, batch, batch_idx):
        x, y = batch
        return nn.functional.mse_loss(self.layers(x), y)

    def configure_optimizers(self):
        return torch.optim.Adam(self.parameters(), lr=1e-2)


lightning.seed_everything(0)
model = Regression()
loader = DataLoader(TensorDataset(torch.randn(64, 8), torch.randn(64, 1)), batch_size=8)
trainer = lightning.Trainer(max_epochs=4, callbacks=[ModelCheckpoint("ckpt", save_last=True)])
trainer.fit(model, loader, ckpt_path="last")
np.save("weights.npy", nn.utils.parameters_to_vector(model.parameters()).detach())
