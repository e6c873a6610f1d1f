"""Makes sources for `data convert`, and reads what it wrote without any of tpuctl's code."""

import gzip
import io
import json
import pickle
import struct
import tarfile
import zipfile

import numpy as np
from PIL import Image


def examples(count, shape=(6, 6), seed=0):
    images = np.random.RandomState(seed).randint(0, 256, (count, *shape), np.uint8)
    return images, np.arange(count, dtype=np.uint8) % 4


def pairs(images, labels):
    return sorted(zip((image.tobytes() for image in images), labels.tolist(), strict=True))


def write(folder, files):
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content)
    return folder


def idx(array):
    return struct.pack(f">{array.ndim + 1}I", 0x800 + array.ndim, *array.shape) + array.tobytes()


def idx_examples(folder, prefix):
    images = gzip.decompress((folder / f"{prefix}-images-idx3-ubyte.gz").read_bytes())[16:]
    labels = gzip.decompress((folder / f"{prefix}-labels-idx1-ubyte.gz").read_bytes())[8:]
    return [(images[at * 784 : (at + 1) * 784], label) for at, label in enumerate(labels)]


def planes(images):
    return images.transpose(0, 3, 1, 2).reshape(len(images), -1)


def cifar_binary(images, labels):
    return np.column_stack([labels, planes(images)]).tobytes()


def cifar_pickle(images, labels, protocol=2):
    return pickle.dumps({b"data": planes(images), b"labels": labels.tolist()}, protocol)


def cifar_python_2(images, labels):
    """The opcodes that Python 2 wrote, in which a string is bytes."""
    return b"".join(
        (
            b"\x80\x02}(U\x04datacnumpy.core.multiarray\n_reconstruct\ncnumpy\nndarray\n",
            b"K\x00\x85U\x01b\x87R(K\x01M" + struct.pack("<H", len(images)) + b"M\x00\x0c\x86",
            b"cnumpy\ndtype\nU\x02u1K\x00K\x01\x87R(K\x03U\x01|NNNJ\xff\xff\xff\xffJ\xff\xff\xff\xff",
            b"K\x00tb\x89T" + struct.pack("<I", images.size) + planes(images).tobytes() + b"tb",
            b"U\x06labels](" + b"".join(b"K" + bytes([label]) for label in labels) + b"eu.",
        )
    )


def table(images, labels=None, *, separator=",", header=True, last=False):
    rows = [[f"pixel{at}" for at in range(images[0].size)]]
    rows += [list(map(str, image.ravel().tolist())) for image in images]
    if labels is not None:
        for row, label in zip(rows, ["label", *labels.tolist()], strict=True):
            row.insert(len(row) if last else 0, str(label))
    return "".join(separator.join(row) + "\n" for row in rows[not header :])


def npz(**arrays):
    np.savez_compressed(content := io.BytesIO(), **arrays)
    return content.getvalue()


def picture(image, form="PNG", **options):
    image = image if isinstance(image, Image.Image) else Image.fromarray(image)
    image.save(content := io.BytesIO(), form, **options)
    return content.getvalue()


def folders(images, labels, prefix=""):
    return {f"{prefix}{labels[at]}/{at:03d}.png": picture(it) for at, it in enumerate(images)}


def zipped(files):
    with zipfile.ZipFile(content := io.BytesIO(), "w") as archive:
        for name, member in files.items():
            archive.writestr(zipfile.ZipInfo(name), member, zipfile.ZIP_DEFLATED)
    return content.getvalue()


def tar(files, *, compress=True):
    with tarfile.open(fileobj=(content := io.BytesIO()), mode="w") as archive:
        for name, member in files.items():
            info = tarfile.TarInfo(name)
            info.size = len(member)
            archive.addfile(info, io.BytesIO(member))
    return gzip.compress(content.getvalue(), mtime=0) if compress else content.getvalue()


def manifest(folder):
    return json.loads((folder / "manifest.json").read_text())


def content(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


def records(folder, split):
    found = []
    for shard in manifest(folder)["splits"][split]["shards"]:
        stream, before = io.BytesIO((folder / shard["file"]).read_bytes()), len(found)
        while header := stream.read(12):
            payload = stream.read(struct.unpack_from("<Q", header)[0] + 4)[:-4]
            found.append(dict(_feature(entry) for _, entry in _fields(_fields(payload)[0][1])))
        assert len(found) - before == shard["count"] > 0
    return found


def labelled(folder, *splits, key="image"):
    return sorted((it[key], it["label"]) for split in splits for it in records(folder, split))


def text(folder, split):
    passages = sorted(records(folder, split), key=lambda record: record["index"])
    return "".join(passage["text"].decode() for passage in passages)


def _feature(entry):
    (_, name), (_, feature) = _fields(entry)
    ((kind, values),) = _fields(feature)
    ((_, value),) = _fields(values)
    return name.decode(), value if kind == 1 else _varint(io.BytesIO(value))


def _fields(message):
    stream, fields = io.BytesIO(message), []
    while tag := stream.read(1):
        fields.append((tag[0] >> 3, stream.read(_varint(stream))))
    return fields


def _varint(stream):
    byte = stream.read(1)[0]
    return byte if byte < 128 else byte - 128 + (_varint(stream) << 7)
