"""Run: what every job's training function is given, and the steps that all of them share."""

import json
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import jax
import keras

from trainlib.data import dataset, storage
from trainlib.data.manifest import Kind, Manifest
from trainlib.distributed import ProcessGroup
from trainlib.flags import Options
from trainlib.host import Host
from trainlib.outputs.tensorboard import EventWriter
from trainlib.training import checkpoints, schedule
from trainlib.training.loop import Loop
from trainlib.training.schedule import Hyperparameters, Schedule
from trainlib.training.trainer import Trainer


@dataclass(frozen=True)
class Run:
    host: Host
    group: ProcessGroup
    options: Options
    scratch: Path

    @cached_property
    def source(self) -> storage.Source:
        cache_bytes = self.options.cache_bytes
        return storage.open_source(self.host.data_url, self.scratch, cache_bytes=cache_bytes)

    @property
    def precision(self) -> str:
        return self.options.precision or ("bfloat16" if self.group.platform == "tpu" else "float32")

    def dataset(self, *kinds: Kind) -> Manifest:
        """Describe the data, which must be of one of these kinds. Every host must call this."""
        data = dataset.describe(self.source, self.host.data_url, self.group)
        data.require(*kinds)
        return data

    def schedule(self, defaults: Hyperparameters, *, examples: int) -> Schedule:
        return schedule.plan(
            defaults,
            self.options,
            examples=examples,
            devices=self.group.devices,
            simulated=self.host.simulated,
        )

    @contextmanager
    def model_scope(self, *, for_export: bool = False) -> Iterator[None]:
        """Models built in this block get the run's precision, and equal weights on every host.

        An exported model is always float32, because it will be loaded on machines with no TPU.
        """
        keras.utils.set_random_seed(self.options.seed)
        is_mixed = self.precision == "bfloat16" and not for_export
        keras.config.set_dtype_policy("mixed_bfloat16" if is_mixed else "float32")
        # Each shape of weight is initialized by a program that runs once, and that XLA would
        # spend a second optimizing on CPU.
        setting = "jax_disable_most_optimizations"
        before = jax.config.read(setting)
        jax.config.update(setting, before or jax.default_backend() == "cpu")
        try:
            yield
        finally:
            jax.config.update(setting, before)

    def resume(self, trainer: Trainer, plan: Schedule) -> Loop:
        """Return the training loop, at the newest checkpoint if there is one."""
        events = EventWriter(self.host.output_dir if self.host.is_leader else None)
        options = self.options
        loop = Loop(
            self.host, self.group, trainer, plan, events, options.checkpoint_every, options.pace
        )
        loop.resume()
        return loop

    def common_metrics(self, loop: Loop) -> dict[str, object]:
        """The keys of metrics.json that all jobs have. Every host must call this."""
        digests = self.group.all_gather(checkpoints.digest(loop.trainer.weights()))
        checkpoints.require_equal(digests)
        return {
            "steps": loop.step,
            "resumed_from_step": loop.first_step,
            "batch_size": loop.schedule.batch_size,
            "learning_rate": loop.schedule.learning_rate,
            "seed": self.options.seed,
            "precision": self.precision,
            "hosts": self.group.processes,
            "devices": self.group.devices,
            "platform": self.group.platform,
            "rehearsal": self.host.simulated,
            "weights_sha256": [each.hex() for each in digests],
        }

    def write_output(self, name: str, content: bytes) -> None:
        """Atomically, because the agent uploads the output folder while the job runs."""
        path = self.host.output_dir / name
        path.parent.mkdir(parents=True, exist_ok=True)
        draft = path.with_name(f"{path.name}.tmp")
        draft.write_bytes(content)
        draft.replace(path)

    def write_results(
        self, model: Any, name: str, *, curves: bytes, metrics: Mapping[str, object]
    ) -> None:
        """metrics.json is written last, so that it marks the results as complete."""
        model.save(self.scratch / name)
        self.write_output(name, (self.scratch / name).read_bytes())
        self.write_output("curves.png", curves)
        self.write_output("metrics.json", f"{json.dumps(metrics, indent=2)}\n".encode())
