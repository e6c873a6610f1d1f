"""Writes one split as shuffled shards. The order depends only on the number of examples."""

from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path

import numpy as np

from tpuctl.data.manifest import Shard
from tpuctl.data.sources.model import Int32Array, Split
from tpuctl.data.sources.splits import permutation
from tpuctl.data.tfrecord import writer

_SHARD_BYTES = 128 << 20
_BATCH_BYTES = 1 << 20


def write(
    folder: Path, split: str, key: str, part: Split, *, workers: int, advance: Callable[[int], None]
) -> tuple[Shard, ...]:
    count, store = len(part.positions), part.store
    each = max(1, store.size // len(store))
    # A power of two, as the number of hosts is, so that each host gets whole files.
    shards = 8 if split == "train" else 4
    while count * each > shards * _SHARD_BYTES:
        shards *= 2
    while shards > count:
        shards //= 2
    step = max(1, min(32 if store.decodes else 1024, _BATCH_BYTES // each))
    record = writer.BatchEncoder(key, part.key)

    def records(chosen: Int32Array) -> bytes:
        contents = store.fetch(part.positions[chosen].tolist())
        return record(contents, part.numbers[chosen].tolist())

    order, written = permutation(count, seed=0), []
    for index, members in enumerate(np.array_split(order, shards)):
        name = f"{split}-{index:05d}-of-{shards:05d}.tfrecord"
        batches = [members[at : at + step] for at in range(0, len(members), step)]
        # Copying from the spool holds the GIL, so threads would only slow it down.
        results = _in_order(records, batches, workers) if store.decodes else map(records, batches)
        with (folder / name).open("wb") as shard:
            for batch, content in zip(batches, results, strict=True):
                shard.write(content)
                advance(len(batch))
        written.append(Shard(name, len(members)))
    return tuple(written)


def _in_order(
    work: Callable[[Int32Array], bytes], batches: Sequence[Int32Array], workers: int
) -> Iterator[bytes]:
    """Like Executor.map, but never more than a few results ahead of a slow disk."""
    waiting: deque[Future[bytes]] = deque()
    with ThreadPoolExecutor(workers) as pool:
        for batch in batches:
            waiting.append(pool.submit(work, batch))
            if len(waiting) > 2 * workers:
                yield waiting.popleft().result()
        while waiting:
            yield waiting.popleft().result()
