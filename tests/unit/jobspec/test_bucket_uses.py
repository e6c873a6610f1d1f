import json
from dataclasses import replace

import pytest

from tpuctl.jobspec.buckets import addresses
from tpuctl.jobspec.buckets.uses import METADATA, READ, WRITE, find
from tpuctl.jobspec.bundle.pack import Bundle
from tpuctl.jobspec.job import Job


def uses(command, files=None, **fields):
    contents = {k: v.encode() if isinstance(v, str) else v for k, v in (files or {}).items()}
    job = replace(Job("job", command), **fields)
    return {use.name: use for use in find(job, Bundle.of({}, contents))}


def sources(*given, **fields):
    return {name: use.source for name, use in uses(*given, **fields).items()}


def test_the_jobs_own_fields_are_read_with_their_variables_filled_in():
    found = sources(
        "cp gs://one/x gs://logs-$USER gs://$B/y gs://data-${R}/z gs://${NO:-dflt} # gs://said",
        arguments=("--in=gs://three/",),
        setup="gcsfuse --implicit-dirs fused /mnt/data",
        envs={"A": "gs://two.b", "B": "four", "R": "eu"},
        data="gs://five/*.tfrecord",
    )

    named = ["one", "four", "data-eu", "dflt", "three", "fused", "five"]
    assert found == {"two.b": "variable", **dict.fromkeys(named, "job")}


@pytest.mark.parametrize(
    "files",
    [
        {"train.py": 'DATA = "gs://far/corpus"  # gs://other'},
        {"train.py": 'BUCKET = "far"\nopen(f"gs://{BUCKET}/x")'},
        {"train.py": 'BUCKET = "far"\nopen("gs://" + BUCKET + "/x")'},
        {"train.py": "open(f\"gs://{os.environ.get('NAME', 'far')}/x\")"},
        {"train.py": 'p.add_argument("--bucket", default="far")\nload(f"gs://{args.bucket}/x")'},
        {"train.py": 'from paths import B\nload(f"gs://{B}")', "paths.py": 'B: str = "far"'},
        {"train.py": 'storage.Client().bucket("far")'},
        {"train.py": 'B = "far"\nload("gs://%s/x" % B)'},
        {"train.py": 'B = "far"\nload("gs://{}/x".format(B))'},
        {"train.py": 'b = os.getenv("NAME", "far")\nload(os.path.join("gs://", b))'},
        {"train.py": 'run("get.sh")', "get.sh": 'B="${B:-far}"\ncat "gs://${B}"/x'},
        {"train.py": "from lib import (\n  io,\n)", "lib/io.py": 'X = "gcs://far"'},
        {"train.py": 'run("./get.sh")', "get.sh": "B=far\r\ngsutil cp gs://$B/x .\r\n"},
        {"train.py": "", "settings.toml": 'data = "gs://far/x"'},
        {"train.py": "", "conf/a.yaml": "bucket: far\ndata: gs://${paths.bucket}/x"},
        {"train.py": "", "a.yaml": "data: gs://far/x".encode("utf-16")},
        {"train.py": "", ".env": "DATA=gs://far/x"},
        {"train.py": 'open("shards.txt")', "shards.txt": "gs://far/shard\n" * 5000},
    ],
)
def test_a_bucket_in_a_file_that_the_run_uses_is_found(files):
    assert sources("python train.py", files) == {"far": "code"}


@pytest.mark.parametrize(
    "files",
    [
        {"README.md": "gs://far", "README": "gs://far", "notes.txt": "gs://far"},
        {"train.py": '"""Reads gs://far."""\n# or gs://far\ndef f():\n  """\n  gs://far\n  """'},
        {"train.py": 'p.add_argument("--x", help="as in gs://far")\nValueError("not gs://far")'},
        {"a.yaml": "# data: gs://far\nx: 1  # gs://far"},
        {"train.py": 'split = "test"', "test.py": '"gs://far"', "tests/a.yaml": "x: gs://far"},
        {"train.py": 'a = f"gs://far-{unknown}"; b = "gs://far-" + c; d = "gs://far-%s" % e'},
    ],
)
def test_prose_tests_and_halves_of_names_are_passed_over(files):
    assert sources("python train.py", files) == {}


@pytest.mark.parametrize(
    "files",
    [
        {"train.py": "model.eval()", "eval.py": 'X = "gs://far"'},
        {"train.py": "", "old/train.py": 'X = "gs://far"', "train.sh": "cat gs://far"},
        {"conf/us.yaml": "", "conf/eu.yaml": "input: gs://far"},
        {"examples/a.yaml": "input: gs://far", ".github/ci.yml": "input: gs://far"},
        {"other.yaml": "run: cat gs://far"},
        {"conf/us.yaml": "data_dir: gs://far"},
        {"train.py": 'p.add_argument(\n  "--data-dir",\n  default="gs://far")'},
    ],
)
def test_what_the_run_does_not_reach_or_overrides_needs_nothing(files):
    far = uses("python train.py conf/us.yaml --data-dir gs://near", files)["far"]

    assert (far.source, far.permissions) == ("unused", frozenset())


def test_only_a_notebooks_code_counts_and_its_cell_is_named():
    cells = [
        {"cell_type": "markdown", "source": ["gs://prose"]},
        {"cell_type": "code", "source": ["x = 1\n", "!cat gs://far"], "outputs": ["gs://shown"]},
    ]

    (use,) = uses("run a.ipynb", {"a.ipynb": json.dumps({"cells": cells})}).values()

    assert (use.name, use.place) == ("far", "a.ipynb, cell 2, line 2")


@pytest.mark.parametrize(
    ("command", "writes"),
    [
        ("train gs://mine/x", False),
        ("train --output out --data gs://mine/results", False),
        ("train --init_checkpoint gs://mine/checkpoints/9", False),
        ("train --layout gs://mine/x", False),
        ("gsutil -m cp -r gs://mine/x out", False),
        ("gsutil -m cp -r out gs://mine/x && echo done", True),
        ("train --data gs://other/x --output_dir=gs://mine/y", True),
        ("train base_output_directory=gs://mine dataset_path=gs://other", True),
        ("train --workdir $PLACE/1", True),
        ("""python -c 'open("gs://mine/x", "wb")'""", True),
    ],
)
def test_a_job_is_taken_to_write_only_where_it_shows_that(command, writes):
    needed = uses(command, envs={"PLACE": "gs://mine"})["mine"].permissions

    assert needed == (READ | WRITE if writes else READ)


@pytest.mark.parametrize(
    ("code", "writes"),
    [
        ('ROOT = "gs://mine"\nload(ROOT + "/data")\nlogging.info(ROOT)', False),
        ('ROOT = "gs://mine"\nresult = train(ROOT)', False),
        ('ROOT = "gs://mine"\nout_dir = os.path.join(ROOT, "1")', True),
        ('ROOT = "gs://mine"\nload(ROOT + "/data")\nmodel.save(ROOT + "/m")', True),
        ('OUT_DIR = os.environ["PLACE"]', True),
    ],
)
def test_a_bucket_is_followed_through_a_variable_to_where_it_is_used(code, writes):
    needed = uses("python a.py", {"a.py": code}, envs={"PLACE": "gs://mine"})["mine"].permissions

    assert needed == (READ | WRITE if writes else READ)


def test_orbax_needs_the_metadata_of_a_bucket_with_checkpoints():
    found = uses("python a.py --restore gs://old --data gs://set", {"a.py": "import orbax"})

    assert (found["old"].permissions, found["set"].permissions) == (READ | METADATA, READ)


@pytest.mark.parametrize(
    ("line", "access"),
    [
        ("train --save_every 10 gs://bkt/x", "read"),
        ("train --log-every=10 gs://bkt/x", "read"),
        ("train --held-out gs://bkt/x", "read"),
        ('output = subprocess.check_output(["gsutil", "cat", "gs://bkt/x"])', "read"),
        ('subprocess.run(["gsutil", "cp", "gs://bkt/results", "out"])', "read"),
        ("gcloud storage cp gs://bkt/x --recursive here", "read"),
        ("gcloud storage cp x gs://bkt/x --recursive", "write"),
        ("gsutil cp x gs://bkt/x 2>&1", "write"),
        ('subprocess.run(["gsutil", "cp", "model.pt", "gs://bkt/x"])', "write"),
    ],
)
def test_only_a_word_that_is_about_the_address_asks_for_writing(line, access):
    assert [found.access for found in addresses.find(line, lambda _: None)] == [access]
