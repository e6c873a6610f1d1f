"""The data sets that a job can ask for by name."""

from collections.abc import Callable
from pathlib import Path

from tpuctl.data import atomic_folder
from tpuctl.data.convert.convert import convert
from tpuctl.data.public import download
from tpuctl.data.public.catalog import ENTRIES, Source
from tpuctl.errors import BadInput, TpuctlError

NAMES = tuple(ENTRIES)

# Caches and buckets trust a folder by its name, so raise this when the bytes built would change.
_VERSION = 2


def locate(name: str, *, sample: bool) -> str:
    """Return the name of the set's folder, in a cache or a bucket."""
    if name not in NAMES:
        raise BadInput(
            f"There is no data set named {name!r}.",
            cause=f"The named data sets are: {', '.join(NAMES)}.",
            remedy="Use one of those names.",
        )
    if sample and ENTRIES[name].sample is None:
        raise BadInput(
            f"A simulation cannot use {name}.",
            cause="Simulations download nothing, and tpuctl ships no sample of that set.",
            remedy="Use --data fashion-mnist, or give the path of your own copy.",
        )
    return f"{name}-sample-v{_VERSION}" if sample else f"{name}-v{_VERSION}"


def build(
    name: str,
    *,
    sample: bool,
    cache: Path,
    on_progress: Callable[[str], None],
    source: Source | None = None,
) -> Path:
    """Return a folder under `cache` with the set's shards and manifest, making it if need be.

    The sample ships with tpuctl; the full set is downloaded, from `source` if that is given.
    """
    folder = cache / locate(name, sample=sample)
    if atomic_folder.is_complete(folder):
        return folder
    entry = ENTRIES[name]
    try:
        shipped = entry.sample if sample else None
        originals = shipped or _full(name, source, cache / "downloads" / name, on_progress)
        on_progress(f"Writing {folder.name} as TFRecords")
        with atomic_folder.create(folder) as draft:
            convert(originals, draft, name=folder.name, classes=entry.classes)
    except OSError as error:
        raise TpuctlError(
            f"Could not write the data set to {folder}.",
            cause=f"{error.strerror}.",
            remedy="Delete that folder if it exists, and check that its disk is writable and "
            "not full.",
        ) from error
    return folder


def _full(
    name: str, source: Source | None, downloads: Path, on_progress: Callable[[str], None]
) -> Path:
    entry = ENTRIES[name]
    if source is None:
        source, installed = entry.full, entry.installed
        if installed and all((installed / file.name).is_file() for file in source.files):
            return installed
    for file in source.files:
        download.fetch(file, source.mirrors, into=downloads, on_progress=on_progress)
    return downloads if len(source.files) > 1 else downloads / source.files[0].name
