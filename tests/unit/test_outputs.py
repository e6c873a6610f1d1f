import base64
import random

import google_crc32c
import pytest

from tpuctl.protocol.store import Entry
from tpuctl.runs import outputs


class Shelf:
    def __init__(self, contents):
        self.contents, self.downloads = contents, []

    def merged(self):
        def entry(name, text):
            checksum = base64.b64encode(google_crc32c.Checksum(text.encode()).digest()).decode()
            return Entry(name, len(text), 1, checksum=checksum)

        return outputs.merge([(name, entry(name, text)) for name, text in self.contents.items()])

    def download(self, path, file):
        self.downloads.append(path)
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text(self.contents[path])


@pytest.mark.parametrize(
    ("stored", "local"),
    [
        ({"0/a": "x", "1/a": "x", "1/b/c": "y"}, {"a": "x", "b/c": "y"}),
        ({"10/a": "x", "2/a": "y"}, {"a": "y", "worker-10/a": "x"}),
        ({"0/a": "x", "1/a/b": "y"}, {"a": "x", "worker-1/a/b": "y"}),
        ({"0/a/b": "x", "1/a": "y"}, {"a/b": "x", "worker-1/a": "y"}),
        ({"0/A": "x", "0/a": "y"}, {"A": "x", "worker-0/a": "y"}),
        ({"0/tpuctl-logs/a": "x"}, {"worker-0/tpuctl-logs/a": "x"}),
        ({"0/folder/": "", "0/empty": ""}, {"empty": ""}),
    ],
    ids=["same", "differ", "file first", "folder first", "case", "logs", "placeholder"],
)
def test_hosts_share_one_folder_and_step_aside_where_they_disagree(stored, local):
    assert {str(path): stored[e.path] for path, e in Shelf(stored).merged().items()} == local


def test_whatever_the_names_nothing_is_lost_or_written_outside(tmp_path):
    rng = random.Random(0)
    parts = ["a", "a", "A", "worker-1", "..", ".", "", "~", "\0", "x" * 300]
    for case in range(40):
        workers = rng.choices(["0", "0", "1", "1", "..", "", "²"], k=8)
        names = {"/".join([w, *rng.choices(parts, k=rng.randrange(4))]) for w in workers}
        shelf = Shelf({name: str(n) for n, name in enumerate(sorted(names))})
        folder = tmp_path / str(case) / "up" / "up" / "run"

        outputs.download(shelf, shelf.merged(), folder)

        written = [file for file in (tmp_path / str(case)).rglob("*") if file.is_file()]
        assert all(file.is_relative_to(folder) for file in written)
        assert sorted(file.read_text() for file in written) == sorted(shelf.contents.values())


def test_a_link_in_the_folder_is_not_followed_out_of_it(tmp_path):
    for name in ("run", "precious"):
        (tmp_path / name).mkdir()
    (tmp_path / "run" / "data").symlink_to(tmp_path / "precious")
    shelf = Shelf({"0/data/a": "x"})

    with pytest.raises(OSError, match="leads out"):
        outputs.download(shelf, shelf.merged(), tmp_path / "run")

    assert not list((tmp_path / "precious").iterdir())


def test_a_second_fetch_downloads_only_what_differs(tmp_path):
    shelf = Shelf({"0/a": "x", "0/b": "y"})
    (tmp_path / "a").write_text("x")
    (tmp_path / "b").write_text("z")

    outputs.download(shelf, shelf.merged(), tmp_path)

    assert shelf.downloads == ["0/b"]
