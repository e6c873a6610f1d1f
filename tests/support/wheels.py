"""Small packages of the tests' own making, and the real uv to install them with."""

import base64
import hashlib
import zipfile

import uv

UV = (uv.find_uv_bin(), "--quiet", "--no-config", "--no-cache", "--offline")


def wheel(
    folder,
    name,
    version="1.0",
    requires=(),
    *,
    python="",
    tag="py3-none-any",
    code="",
    script="",
    module="",
):
    """Its one module, by default of its name, has a `VERSION` and the function `script`."""
    stem = name.replace("-", "_")
    module = module or stem
    info, file = f"{stem}-{version}.dist-info", folder / f"{stem}-{version}-{tag}.whl"
    extras = {need.partition("extra == ")[2].strip("'\"") for need in requires} - {""}
    metadata = [
        *("Metadata-Version: 2.1", f"Name: {name}", f"Version: {version}"),
        *[f"Requires-Python: {python}"] * bool(python),
        *(f"Provides-Extra: {extra}" for extra in extras),
        *(f"Requires-Dist: {need}" for need in requires),
    ]
    files = {
        f"{module}/__init__.py": f"VERSION = {version!r}\n{code}",
        f"{info}/METADATA": "\n".join(metadata) + "\n",
        f"{info}/WHEEL": f"Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: {tag}\n",
    }
    if script:
        files[f"{info}/entry_points.txt"] = f"[console_scripts]\n{name} = {module}:{script}\n"
    rows = [f"{path},sha256={_hash(text)},{len(text.encode())}\n" for path, text in files.items()]
    files[f"{info}/RECORD"] = "".join(rows) + f"{info}/RECORD,,\n"
    with zipfile.ZipFile(file, "w") as archive:
        for path, text in files.items():
            archive.writestr(path, text)
    return file


def _hash(text):
    return base64.urlsafe_b64encode(hashlib.sha256(text.encode()).digest()).decode().rstrip("=")
