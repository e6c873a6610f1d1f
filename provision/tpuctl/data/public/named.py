"""Downloads and converts the built-in datasets, which --data accepts by name."""

from collections.abc import Callable
from pathlib import Path

from tpuctl.data import atomic_folder
from tpuctl.data.convert.fingerprint import fingerprint
from tpuctl.data.public import download
from tpuctl.data.public.catalog import ENTRIES, Entry
from tpuctl.errors import BadInput, TpuctlError

NAMES = tuple(ENTRIES)

# Caches and buckets trust a folder by its name, so raise this when the bytes built would change.
_VERSION = 2


def locate(name: str, mirror: Path | None = None) -> str:
    """Return the name of the dataset's folder, in a cache or a bucket."""
    if name not in NAMES:
        raise BadInput(
            f"There is no built-in dataset named {name!r}.",
            cause=f"The built-in datasets are: {', '.join(NAMES)}.",
            remedy="Use one of those names.",
        )
    if mirror is None:
        return f"{name}-v{_VERSION}"
    if not (mirror / name).exists():
        others = [f"Use --data {other}, or" for other in NAMES if (mirror / other).exists()]
        raise BadInput(
            f"The dataset {name} is not available offline.",
            cause="A simulation, or a run with TPUCTL_DATA_MIRROR, downloads nothing, and "
            f"{mirror / name} does not exist.",
            remedy=f"{others[0] if others else 'Unset that variable, or'} give the path of a copy.",
        )
    # A mirror's copy may be a sample, so it must never be stored under the published set's name.
    return f"{name}-{mirror.name}-{fingerprint(mirror / name)}-v{_VERSION}"


def build(
    name: str,
    *,
    mirror: Path | None = None,
    cache: Path,
    on_progress: Callable[[str], None],
    entry: Entry | None = None,
) -> Path:
    """Return a folder under `cache` with the dataset's shards and manifest, built if necessary.

    It is read from the `mirror` folder, or else downloaded, as `entry` or the catalog says.
    """
    folder = cache / locate(name, mirror)
    if atomic_folder.is_complete(folder):
        return folder
    # It loads NumPy, which no other command should wait for.
    from tpuctl.data.convert.convert import convert

    entry = entry or ENTRIES[name]
    try:
        downloads = cache / "downloads" / name
        originals = mirror / name if mirror else _originals(entry, downloads, on_progress)
        title = f"{name}-{mirror.name}" if mirror else folder.name
        on_progress(f"Writing {title} as TFRecords")
        with atomic_folder.create(folder) as draft:
            convert(originals, draft, name=title, classes=entry.classes)
    except OSError as error:
        raise TpuctlError(
            f"Could not write the dataset to {folder}.",
            cause=f"{error.strerror}.",
            remedy="Delete that folder if it exists, and check that its disk is writable and "
            "not full.",
        ) from error
    return folder


def _originals(entry: Entry, downloads: Path, on_progress: Callable[[str], None]) -> Path:
    if entry.installed and all((entry.installed / file.name).is_file() for file in entry.files):
        return entry.installed
    for file in entry.files:
        download.fetch(file, entry.mirrors, into=downloads, on_progress=on_progress)
    return downloads if len(entry.files) > 1 else downloads / entry.files[0].name
