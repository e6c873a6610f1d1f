"""pause.py LIBRARY SCRIPT: runs a training script, and holds it still where the test wants it.

It wraps the library's own functions, so the script knows nothing of this. In $NOTES it logs each
save, and writes `between` and `inside` on getting there. $PAUSE says where the first attempt stays:
after its second save, or inside its third.
"""

import faulthandler
import os
import pkgutil
import runpy
import signal
import sys
import time
from pathlib import Path

NOTES = Path(os.environ["NOTES"])
ATTEMPT, WORKER = os.environ["TPUCTL_ATTEMPT"], os.environ["TPUCTL_WORKER_ID"]
PAUSE = os.environ["PAUSE"] if ATTEMPT == "1" else ""

# The function that makes one save, and one that it calls. When that returns, the save is half made.
POINTS = {
    # The weights and the optimizer are in checkpoint-N, and trainer_state.json is not.
    "transformers": (
        "transformers:Trainer._save_checkpoint",
        "transformers:Trainer._save_optimizer_and_scheduler",
    ),
    # The epoch's own file has replaced the one before, and last.ckpt is still the old one.
    "lightning": (
        "lightning.pytorch.callbacks:ModelCheckpoint.on_train_epoch_end",
        "lightning.pytorch.callbacks:ModelCheckpoint._save_topk_checkpoint",
    ),
    # The only checkpoint is open, has been truncated, and lacks the zip file's index.
    "torch": ("torch:save", "torch.serialization:_save"),
    # The new data and index are written, and the `checkpoint` file names the ones before.
    "tensorflow": (
        "tensorflow.python.checkpoint.checkpoint_management:CheckpointManager.save",
        "tensorflow.python.checkpoint.checkpoint:TrackableSaver.save",
    ),
    # The weights are this epoch's, and training_metadata.json names the one before.
    "keras": ("keras.callbacks:BackupAndRestore._save_model", "keras:Model.save_weights"),
    # Both hosts' shards are in the bucket, and commit_success.txt is not.
    "orbax": (
        "orbax.checkpoint:CheckpointManager.save",
        "orbax.checkpoint:StandardCheckpointHandler.finalize",
    ),
    # This one has no saves of its own, so steps stand for them.
    "dataloader": ("torch.optim:Adam.step", None),
}


def wrap(path, wrapper):
    module, _, name = path.partition(":")
    *owners, name = name.split(".")
    owner = pkgutil.resolve_name(f"{module}:{'.'.join(owners)}")
    original = getattr(owner, name)
    setattr(owner, name, lambda *args, **kwargs: wrapper(original, *args, **kwargs))


def arrive(place):
    # A log, as a real job has. Its growth brings on a snapshot, whatever else has changed.
    with Path(os.environ["TPUCTL_OUTPUT_DIR"], f"progress-{WORKER}.log").open("a") as log:
        log.write(f"{place}\n")
    (NOTES / f"{place}-{WORKER}").touch()


def hold(released):
    while not released():
        time.sleep(0.05)


def hold_until_sigterm():
    """faulthandler, unlike `signal`, can pass a signal on to any handler, JAX's native one too."""
    with (NOTES / f"sigterm-{WORKER}").open("w") as trace:
        faulthandler.register(signal.SIGTERM, trace, all_threads=False, chain=True)
        arrive("between")
        hold(lambda: os.fstat(trace.fileno()).st_size)
        faulthandler.unregister(signal.SIGTERM)


class Saves:
    def __init__(self):
        self.made = 0
        self.signalled = False
        self.doomed = False

    def save(self, original, *args, **kwargs):
        if self.signalled:
            # At this model's speed, training would be over before the hosts agreed where to stop.
            time.sleep(0.5)
        result = original(*args, **kwargs)
        if result is False:
            # Orbax is asked at every step, and mostly declines.
            return result
        self.made += 1
        if WORKER == "0":
            with (NOTES / f"saves-{ATTEMPT}").open("a") as log:
                log.write(f"{self.made}\n")
        if PAUSE and self.made == 2:
            if hasattr(args[0], "wait_until_finished"):
                args[0].wait_until_finished()
            self.between()
        return result

    def between(self):
        if PAUSE == "between":
            hold_until_sigterm()
            self.signalled = True
            # The rest of a real step: time to notice a data loader that was signalled too.
            time.sleep(1)
        else:
            arrive("between")
            hold((NOTES / "go-on").exists)
            self.doomed = True

    def part_of_save(self, original, *args, **kwargs):
        result = original(*args, **kwargs)
        if self.doomed:
            arrive("inside")
            hold(lambda: False)
        return result


if __name__ == "__main__":
    library, *sys.argv = sys.argv[1:]
    saves = Saves()
    whole, part = POINTS[library]
    wrap(whole, saves.save)
    if part:
        wrap(part, saves.part_of_save)
    runpy.run_path(sys.argv[0], run_name="__main__")
