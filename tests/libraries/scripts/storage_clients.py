"""Uses each common Cloud Storage client on TPUCTL_CHECKPOINT_URL, with no setting of its own."""

import json
import os
from pathlib import Path

import gcsfs
import grpc
import tensorflow as tf
import tensorstore
from etils import epath
from google.cloud import storage

URL = os.environ["TPUCTL_CHECKPOINT_URL"].rstrip("/")
BUCKET, _, FOLDER = URL.removeprefix("gs://").partition("/")
read = {}

bucket = storage.Client().get_bucket(BUCKET)
bucket.blob(f"{FOLDER}/storage").upload_from_string("storage")
read["storage"] = bucket.get_blob(f"{FOLDER}/storage").download_as_text()

with gcsfs.GCSFileSystem().open(f"{URL}/gcsfs", "w") as file:
    file.write("gcsfs")
read["gcsfs"] = gcsfs.GCSFileSystem().cat(f"{URL}/gcsfs").decode()

(epath.Path(URL) / "epath").write_text("epath")
read["epath"] = (epath.Path(URL) / "epath").read_text()

store = tensorstore.KvStore.open(f"{URL}/").result()
store.write("tensorstore", b"tensorstore").result()
read["tensorstore"] = store.read("tensorstore").result().value.decode()

try:
    read["gfile"] = tf.io.gfile.GFile(f"{URL}/storage").read()
except tf.errors.OpError as error:
    read["gfile"] = error.message

# With loopback no longer exempt, it shows what becomes of a call to any other address.
os.environ["no_grpc_proxy"] = ""  # noqa: SIM112
try:
    grpc.insecure_channel(os.environ["GCE_METADATA_HOST"]).unary_unary("/a/b")(b"", timeout=60)
except grpc.RpcError as error:
    read["grpc"] = error.details()

Path(os.environ["TPUCTL_OUTPUT_DIR"], "read.json").write_text(json.dumps(read))
