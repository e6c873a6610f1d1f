"""Recognizes the file types that are not plain text, such as images, JSON, tables and Parquet."""

import json
import re
from collections import Counter

from tpuctl.data.sources.files import File

TABLE, DOCUMENT, _JSON = "a table", "a document", "JSON"
IMAGES = (
    *(".jpg", ".jpeg", ".jfif", ".png", ".gif", ".bmp", ".webp", ".avif"),
    *(".tif", ".tiff", ".ppm", ".pgm", ".pbm"),
)
UNSUPPORTED_IMAGES = (
    *(".heic", ".heif", ".jp2", ".jxl", ".svg", ".psd", ".exr", ".tga", ".dng", ".cr2", ".nef"),
    *(".arw", ".dcm", ".dicom", ".nii", ".fits"),
)
IMAGE_MAGIC = re.compile(
    rb"\xff\xd8\xff|\x89PNG|GIF8[79]a|BM....\0\0\0\0|RIFF....WEBP|II\*\0|MM\0\*|....ftypavif", re.S
)

_BY_SUFFIX = {
    _JSON: "json ipynb geojson",
    "JSON Lines": "jsonl ndjson",
    "XML": "xml svg",
    "YAML": "yaml yml",
    "a settings file": "toml ini cfg",
    TABLE: "arff libsvm conll conllu sql",
    "subtitles": "srt vtt",
    "a spreadsheet": "xlsx xlsm xls ods",
    "Parquet": "parquet",
    "Arrow": "arrow feather",
    "HDF5": "h5 hdf5",
    "a MATLAB file": "mat",
    "a PyTorch file": "pt pth",
    "a database": "db sqlite mdb",
    "audio": "wav mp3 flac ogg m4a",
    "video": "mp4 avi mov mkv webm",
    "an archive that is neither zip nor tar": "7z rar zst xz bz2",
    DOCUMENT: "pdf doc docx odt rtf epub html htm pptx",
}
_FORMATS = {suffix: name for name, suffixes in _BY_SUFFIX.items() for suffix in suffixes.split()}
_STARTS = {
    "XML": r"(?s)<\?xml|<(?!s>|unk>)\w+[^<>]*>\s*<\w+[^<>]*>.*(</|/>)",
    DOCUMENT: r"(?i)<!doctype html|<html|\{\\rtf|%PDF",
    _JSON: r'\{\s*"[^"\n]*"\s*:|\[\s*[\[{"].*[\]}",]\s*(\n|$)',
    "a list of Python objects": r"\[?\{'\w+': ",
    "a list of labeled texts": r"__label__",
    "a Git LFS pointer": r"version https://git-lfs",
}
# Only numbers; an image's name first; a word with its tags; or cells, one of them a number.
_ROW_OF_DATA = re.compile(
    r"(?m)^(?:[-+\d.e]+[ ,;:][-+\d.e ,;:]+$|[^\s.]+\.(?i:jpe?g|png)\b"
    r"|(?:\S+ ){1,4}(?:O|[BI]-\w+)$|[\d.]+, [^,\n]+, |[^,\n]{1,30}, [\d.]+, )"
)
_LINES = 30


def by_name(file: File) -> str | None:
    return _FORMATS.get(file.base.rpartition(".")[2]) if "." in file.base else None


def by_content(start: str) -> str | None:
    """Return what the start of a text file is, if it is not prose."""
    start = start.lstrip("\n ")
    for name, pattern in _STARTS.items():
        if re.match(pattern, start) and (name != _JSON or _is_json(start)):
            return name
    return TABLE if _is_table(start) else None


def _is_json(start: str) -> bool:
    try:
        json.JSONDecoder().raw_decode(start)
    except json.JSONDecodeError as error:
        # A valid document that is longer than the sample fails only where that was cut.
        return error.pos > len(start) - 10 or error.msg.startswith("Unterminated")
    except RecursionError:
        pass
    return True


def _is_table(start: str) -> bool:
    # A quoted cell may have several lines.
    start = re.sub(r'(?<=[,;\t])"[^"]*"(?=[,;\t\n])', "x", start)
    lines = [line for it in start.split("\n", _LINES)[:_LINES] if (line := it.strip())]
    # The last line may have been cut.
    lines = lines[: max(3, len(lines) - 1)]
    sample, most = re.sub(r'"[^"\n]*"', "x", "\n".join(lines)), 0.8 * len(lines)
    if len(lines) < 3:
        return False
    if len(_ROW_OF_DATA.findall(sample)) >= most:
        return True
    # Prose has a space after its commas, and not as many of them in every line.
    tight = sample.replace(", ", " ").replace("; ", " ").replace(",\n", "\n").replace(";\n", "\n")
    for separator in "\t|;,":
        if tight.count(separator) >= most:
            counts = Counter(line.count(separator) for line in tight.split("\n"))
            if any(count and agreeing >= most for count, agreeing in counts.items()):
                return True
    return False
