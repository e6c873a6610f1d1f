"""The data sets that a job can ask for by name."""

from collections.abc import Callable
from pathlib import Path

from tpuctl.data import mnist, shards
from tpuctl.errors import BadInput, TpuctlError

NAMES = ("mnist",)

# Caches and buckets trust a folder by its name, so raise this when the bytes built would change.
_VERSION = 1


def locate(name: str, *, sample: bool) -> str:
    """Return the name of the set's folder, in a cache or a bucket."""
    if name not in NAMES:
        raise BadInput(
            f"There is no data set named {name!r}.",
            cause=f"The named data sets are: {', '.join(NAMES)}.",
            remedy="Use one of those names.",
        )
    return f"{name}-sample-v{_VERSION}" if sample else f"{name}-v{_VERSION}"


def build(
    name: str,
    *,
    sample: bool,
    cache: Path,
    on_progress: Callable[[str], None],
    source: mnist.Source = mnist.FULL,
) -> Path:
    """Return a folder under `cache` with the set's shards and manifest, making it if need be.

    The sample ships with tpuctl; the full set is downloaded from `source`.
    """
    folder = cache / locate(name, sample=sample)
    if shards.is_whole(folder):
        return folder
    originals = mnist.SAMPLE if sample else cache / "downloads" / name
    try:
        if not sample:
            source.fetch(originals, on_progress)
        on_progress(f"Writing {folder.name} as TFRecords")
        with shards.publishing(folder) as draft:
            mnist.convert(originals, draft, name=folder.name)
    except OSError as error:
        raise TpuctlError(
            f"Could not write the data set to {folder}.",
            cause=f"{error.strerror}.",
            remedy="Delete that folder if it exists, and check that its disk is writable and "
            "not full.",
        ) from error
    return folder
