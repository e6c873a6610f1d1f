"""PyTorch with DataLoader workers. It saves only on SIGTERM, once the next batch has come."""

import signal
import sys
import threading
from pathlib import Path

import numpy as np
import torch
from torch import nn
from torch.utils.data import DataLoader, Subset, TensorDataset

PATH, STEPS, BATCH = Path("checkpoint.pt"), 40, 8


def main():
    torch.manual_seed(0)
    data = TensorDataset(torch.randn(STEPS * BATCH, 8), torch.randn(STEPS * BATCH, 1))
    model = nn.Sequential(nn.Linear(8, 16), nn.ReLU(), nn.Linear(16, 1))
    optimizer = torch.optim.Adam(model.parameters(), lr=1e-2)
    done = 0
    if PATH.exists():
        checkpoint = torch.load(PATH, weights_only=True)
        model.load_state_dict(checkpoint["model"])
        optimizer.load_state_dict(checkpoint["optimizer"])
        done = checkpoint["step"]

    stopping = threading.Event()
    signal.signal(signal.SIGTERM, lambda *_: stopping.set())
    rest = Subset(data, range(done * BATCH, len(data)))
    for step, (x, y) in enumerate(DataLoader(rest, batch_size=BATCH, num_workers=2), done):
        if stopping.is_set():
            state = {"step": step, "model": model.state_dict(), "optimizer": optimizer.state_dict()}
            torch.save(state, PATH)
            sys.exit(0)
        optimizer.zero_grad()
        nn.functional.mse_loss(model(x), y).backward()
        optimizer.step()
    np.save("weights.npy", nn.utils.parameters_to_vector(model.parameters()).detach())


if __name__ == "__main__":
    main()
