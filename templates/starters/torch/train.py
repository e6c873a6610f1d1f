"""Trains a small classifier with a process for each device. Replace `batch` and the model."""

import argparse
import json
import os
import sys
from pathlib import Path

import torch
import torch.distributed as dist

CHECKPOINT = Path(os.getenv("TPUCTL_CHECKPOINT_DIR", "tpuctl-runs/torch"), "state.pt")
METRICS = Path(os.getenv("TPUCTL_OUTPUT_DIR", "tpuctl-runs/torch"), "metrics.json")
ON_TPU = os.getenv("TPUCTL_ON_TPU") == "1" or os.getenv("PJRT_DEVICE") == "TPU"
CHIPS = [*Path("/dev").glob("accel*"), *Path("/dev/vfio").glob("[0-9]*")]
if ON_TPU and not (CHIPS and os.getenv("PJRT_DEVICE") == "TPU"):
    sys.exit("This TPU host shows no TPU. Check the runtime version, and that PJRT_DEVICE is TPU.")
# WORLD_SIZE comes from torchrun, for several GPUs, or from a simulation, for several CPU hosts.
XLA = ON_TPU or ("PJRT_DEVICE" in os.environ and "WORLD_SIZE" not in os.environ)
if XLA:
    import torch_xla
    import torch_xla.core.xla_model as xm
    import torch_xla.runtime as xr


def batch(step, rank, device):
    """Each process makes its own. Seeded by the step, so a resumed run sees the same data."""
    x = torch.randn(128, 32, generator=torch.Generator().manual_seed(step * 10007 + rank))
    return x.to(device), x[:, :4].argmax(dim=1).to(device)


def train(rank, args):
    local_rank = xr.local_ordinal() if XLA else int(os.getenv("LOCAL_RANK", "0"))
    writes = local_rank == 0 and os.getenv("TPUCTL_WORKER_ID", "0") == "0"
    fallback = f"cuda:{local_rank}" if torch.cuda.is_available() else "cpu"
    device = torch_xla.device() if XLA else torch.device(fallback)
    print(f"Process {rank} is training on {device}.")
    # Made on the CPU from one seed, so that every process starts with the same weights.
    seed = torch.Generator().manual_seed(0)
    model = torch.nn.Sequential(torch.nn.Linear(32, 64), torch.nn.ReLU(), torch.nn.Linear(64, 4))
    for parameter in model.parameters():
        torch.nn.init.normal_(parameter, std=0.1, generator=seed)
    optimizer, start = torch.optim.SGD(model.to(device).parameters(), 0.1, momentum=0.9), 0
    if CHECKPOINT.exists():
        state = torch.load(CHECKPOINT, map_location="cpu")
        model.load_state_dict(state["model"])
        optimizer.load_state_dict(state["optimizer"])
        print(f"Resumed from step {(start := state['step'])}.")
    shared = torch.nn.parallel.DistributedDataParallel(model) if dist.is_initialized() else model

    for step in range(start + 1, args.steps + 1):
        x, y = batch(step, rank, device)
        optimizer.zero_grad()
        torch.nn.functional.cross_entropy(shared(x), y).backward()
        if XLA:
            xm.optimizer_step(optimizer, barrier=True)  # averages the gradients of all devices
        else:
            optimizer.step()
        if writes and (step % args.save_every == 0 or step == args.steps):
            # Write and then rename, so that a preemption cannot leave half a checkpoint.
            partial = CHECKPOINT.with_suffix(".tmp")
            partial.parent.mkdir(parents=True, exist_ok=True)
            state = {"step": step, "model": model.state_dict(), "optimizer": optimizer.state_dict()}
            (xm.save if XLA else torch.save)(state, partial)
            partial.replace(CHECKPOINT)
            print(f"Saved step {step}.")

    x, y = batch(0, 0, device)  # no step trains on batch 0
    logits = model(x)
    loss = torch.nn.functional.cross_entropy(logits, y).item()
    accuracy = (logits.argmax(dim=1) == y).float().mean().item()
    if writes:
        metrics = {"loss": loss, "accuracy": accuracy, "steps": max(start, args.steps)}
        METRICS.parent.mkdir(parents=True, exist_ok=True)
        METRICS.write_text(json.dumps({**metrics, "resumed_from_step": start}))
        print(f"Done: loss {loss:.3f}, accuracy {accuracy:.3f}.")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=1000)
    # tpuctl uploads the checkpoint folder as the job runs, and restores it after a preemption.
    parser.add_argument("--save-every", type=int, default=250)
    if XLA:
        torch_xla.launch(train, args=(parser.parse_args(),))
    elif "WORLD_SIZE" in os.environ:
        dist.init_process_group()
        train(dist.get_rank(), parser.parse_args())
        dist.destroy_process_group()
    else:
        train(0, parser.parse_args())
