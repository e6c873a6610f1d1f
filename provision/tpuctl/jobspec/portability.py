"""Warns of code that works only in Colab or Kaggle, and says what to write instead."""

import re

from tpuctl import units
from tpuctl.jobspec.source import Source

_MAX_PLACES = 4
_SECRET = 'pass --secret NAME and read os.environ["NAME"]'
_OUTPUT = 'write under os.environ["TPUCTL_OUTPUT_DIR"], which is downloaded after the run'
_DATA = 'put the data in a bucket, pass --data gs://... and read os.environ["TPUCTL_DATA_URL"]'
_DRIVE = f"copy the files to a bucket and list it under `mounts` in a job file, or {_OUTPUT}"
_COLAB = r"google\.colab(?:\.|\s+import\s.*\b)"
_ROOT = r"(?<![\w./}-])"

# The first matching rule is used, so specific rules come before general ones.
_RULES = (
    (rf"{_COLAB}drive\b", "google.colab.drive", "Colab", _DRIVE),
    (rf"{_COLAB}userdata\b", "google.colab.userdata", "Colab", _SECRET),
    (rf"{_COLAB}auth\b", "google.colab.auth", "Colab", "remove it: the hosts are logged in"),
    (rf"{_COLAB}files\b", "google.colab.files", "Colab", f"keep inputs beside the code; {_OUTPUT}"),
    (r"\bgoogle(\.|\s+import\s+)colab\b", "google.colab", "Colab", "remove it"),
    (
        r"\bCOLAB_TPU_ADDR\b",
        "COLAB_TPU_ADDR",
        "Colab",
        "leave out the address: jax.devices() and TPUClusterResolver() find the TPU",
    ),
    (r"\bcolab_tpu\b", "jax.tools.colab_tpu", "Colab", "remove it: jax.devices() finds the TPU"),
    (r"\bXRT_TPU_CONFIG\b", "XRT_TPU_CONFIG", "Colab or Kaggle", "remove it: PJRT finds the TPU"),
    (r"%tensorflow_version\b", "%tensorflow_version", "Colab", "pin it in requirements.txt"),
    (rf"{_ROOT}/content/g?drive\b", "/content/drive", "Colab", _DRIVE),
    (rf"{_ROOT}/content(?![\w.-])", "/content", "Colab", f"use a relative path, or {_OUTPUT}"),
    (r"/kaggle/input\b", "/kaggle/input", "Kaggle", _DATA),
    (rf"{_ROOT}\.\./input/", "../input", "Kaggle", _DATA),
    (r"/kaggle/working\b", "/kaggle/working", "Kaggle", _OUTPUT),
    (r"/kaggle/te?mp\b", "/kaggle/temp", "Kaggle", "use /tmp"),
    (r"\bkaggle_datasets\b|\bKaggleDatasets\b", "kaggle_datasets", "Kaggle", _DATA),
    (r"\bkaggle_secrets\b|\bUserSecretsClient\b", "kaggle_secrets", "Kaggle", _SECRET),
)


def warnings(source: Source) -> list[str]:
    """One for each kind of line, so that a path used fifty times does not bury the rest."""
    places: dict[tuple[str, str, str, str], list[str]] = {}
    for line in source.lines:
        if rule := next((rule for rule in _RULES if re.search(rule[0], line.code)), None):
            places.setdefault(rule, []).append(line.place)
    return [
        f"{units.first_few(found, _MAX_PLACES, '; ')}: {what} works only in {where}. Instead, "
        f"{instead}."
        for (_, what, where, instead), found in places.items()
    ]
