"""Writes TensorBoard event files. Not with tf.summary, which requires the tensorboard package.

Each attempt starts a new file and repeats the metrics in its checkpoint. So the newest file has
the whole curve, even on a new host or in a run that resumes another.
"""

import io
import time
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import tensorflow as tf
from PIL import Image
from tensorflow.core.util.event_pb2 import Event, SessionLog


class EventWriter:
    """With no `output_dir` it writes nothing, as on every host but worker 0."""

    def __init__(self, output_dir: Path | None) -> None:
        self._folder = output_dir / "tensorboard" if output_dir else None
        self._writer: Any = None

    def scalars(self, rows: Iterable[tuple[int, Mapping[str, float]]]) -> None:
        """Each row is a step and its values by tag."""
        for step, values in rows:
            self._write(step, [{"tag": tag, "simple_value": it} for tag, it in values.items()])

    def image(self, tag: str, png: bytes, step: int) -> None:
        width, height = Image.open(io.BytesIO(png)).size
        image = {"width": width, "height": height, "encoded_image_string": png}
        self._write(step, [{"tag": tag, "image": image}])

    def text(self, tag: str, text: str, step: int) -> None:
        # TensorBoard renders Markdown, where only indented text keeps its lines and asterisks.
        tensor = tf.make_tensor_proto("\n".join(f"    {line}" for line in text.splitlines()))
        metadata = {"plugin_data": {"plugin_name": "text"}}
        self._write(step, [{"tag": tag, "tensor": tensor, "metadata": metadata}])

    def _write(self, step: int, values: list[dict[str, Any]]) -> None:
        if self._folder is None:
            return
        if self._writer is None:
            self._folder.mkdir(parents=True, exist_ok=True)
            # TensorBoard reads a folder's files in the order of their names.
            seconds, nanoseconds = divmod(time.time_ns(), 10**9)
            path = self._folder / f"events.out.tfevents.{seconds}.{nanoseconds:09d}"
            self._writer = tf.io.TFRecordWriter(str(path))
            self._append(file_version="brain.Event:2")
            # This tells TensorBoard to drop the steps that an earlier attempt took and lost.
            self._append(session_log={"status": SessionLog.START})
        self._append(step=step, summary={"value": values})
        self._writer.flush()

    def _append(self, **fields: Any) -> None:
        self._writer.write(Event(wall_time=time.time(), **fields).SerializeToString())
