"""Reads and validates a Jupyter notebook."""

import contextlib
import json
import re
from pathlib import Path
from typing import Any

from tpuctl.config import input_limits
from tpuctl.config.text import decode_text
from tpuctl.errors import BadInput


def read(file: Path) -> dict[str, Any]:
    def invalid(cause: str, remedy: str = "Open it in Jupyter and save it again.") -> BadInput:
        return BadInput(f"Cannot run {file} as a notebook.", cause=cause, remedy=remedy)

    try:
        text = decode_text(input_limits.NOTEBOOK.read(file))
        # Parsed, each takes many times its size in the file.
        if sum(map(text.count, ",[{")) > input_limits.NOTEBOOK_VALUES:
            cause = f"The file has more values than the limit of {input_limits.NOTEBOOK_VALUES:,}."
            raise invalid(cause, input_limits.NOTEBOOK.remedy)
        notebook = json.loads(text)
    except UnicodeError as error:
        raise invalid("The file is not UTF-8 text.") from error
    except json.JSONDecodeError as error:
        if re.search(r"(?m)^<{7} ", text):
            raise invalid("The file has merge conflict markers.", "Resolve it first.") from error
        if text.lstrip().startswith("<"):
            remedy = "Download the notebook itself: Raw on GitHub, File > Download in Colab."
            raise invalid("The file is a web page.", remedy) from error
        if text.startswith("version https://git-lfs"):
            raise invalid("The file is a Git LFS pointer.", "Run `git lfs pull`.") from error
        cause = f"The file is not JSON at line {error.lineno}: {error.msg}."
        raise invalid(cause if text.strip() else "The file is empty.") from error
    except (RecursionError, ValueError) as error:
        raise invalid(
            "The file's nesting, or one of its numbers, exceeds Python's limit."
        ) from error
    if not isinstance(notebook, dict) or not isinstance(notebook.get("cells"), list):
        old = isinstance(notebook, dict) and "worksheets" in notebook
        cause = "is in notebook format 3, and 4 is required" if old else "has no list of cells"
        raise invalid(f"The file {cause}.")
    for number, cell in enumerate(notebook["cells"], 1):
        source = cell.get("source") if isinstance(cell, dict) else None
        parts = source if isinstance(source, list) else [source]
        if not all(isinstance(part, str) for part in parts):
            raise invalid(f"Cell {number} has no text as its source.")
        if cell.get("cell_type") not in ("code", "markdown", "raw"):
            raise invalid(f"Cell {number} is not of the type code, markdown or raw.")
    language = "python"
    with contextlib.suppress(KeyError, TypeError):
        language = str(notebook["metadata"]["kernelspec"]["language"] or language)
    if not language.lower().startswith("python"):
        raise invalid(
            f"Its language is {language}.", "Only Python notebooks run directly. Write a job.yaml."
        )
    return notebook


def without_outputs(file: Path) -> bytes:
    notebook = read(file)
    for part in (notebook, *notebook["cells"]):
        if not isinstance(part.get("metadata"), dict):
            part["metadata"] = {}
        if part.get("cell_type") == "code":
            part.update(outputs=[], execution_count=None)
    notebook["metadata"].pop("widgets", None)
    minor = notebook.get("nbformat_minor")
    notebook.update(nbformat=4, nbformat_minor=minor if isinstance(minor, int) else 4)
    return json.dumps(notebook, sort_keys=True).encode()
