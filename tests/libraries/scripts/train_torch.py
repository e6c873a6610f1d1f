"""PyTorch's "general checkpoint": one file, overwritten in place after each epoch."""

from pathlib import Path

import numpy as np
import torch
from torch import nn

PATH = Path("checkpoint.pt")

torch.manual_seed(0)
x, y = torch.randn(64, 8), torch.randn(64, 1)
model = nn.Sequential(nn.Linear(8, 512), nn.ReLU(), nn.Linear(512, 1))
optimizer = torch.optim.Adam(model.parameters(), lr=1e-2)
start = 0
if PATH.exists():
    checkpoint = torch.load(PATH, weights_only=True)
    model.load_state_dict(checkpoint["model"])
    optimizer.load_state_dict(checkpoint["optimizer"])
    start = checkpoint["epoch"] + 1

for epoch in range(start, 4):
    for inputs, targets in zip(x.split(8), y.split(8), strict=True):
        optimizer.zero_grad()
        nn.functional.mse_loss(model(inputs), targets).backward()
        optimizer.step()
    state = {"epoch": epoch, "model": model.state_dict(), "optimizer": optimizer.state_dict()}
    torch.save(state, PATH)
np.save("weights.npy", nn.utils.parameters_to_vector(model.parameters()).detach())
