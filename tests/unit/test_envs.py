import pytest

from tpuctl.errors import BadInput
from tpuctl.jobspec.envs import collect

FILE = r"""# café
export PLAIN=a b  # a comment
  SPACED = null
DOLLAR="$HOME ${X}"
SINGLE='it "is" \n # here'
DOUBLE="say \"hi\"\n\d" # another
COLOUR=#fff
EMPTY=
URL=https://a/?b=c#d
LINES="one
 two"
FROM_SHELL
"""


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-be"])
@pytest.mark.parametrize("end", ["\n", "\r\n"])
def test_a_file_is_read_however_it_was_saved(tmp_path, encoding, end):
    (tmp_path / "vars").write_bytes(FILE.replace("\n", end).encode(encoding))

    assert collect([], ["vars"], tmp_path, {"FROM_SHELL": "mine"}) == {
        "PLAIN": "a b",
        "SPACED": "null",
        "DOLLAR": "$HOME ${X}",
        "SINGLE": 'it "is" \\n # here',
        "DOUBLE": 'say "hi"\n\\d',
        "COLOUR": "#fff",
        "EMPTY": "",
        "URL": "https://a/?b=c#d",
        "LINES": "one\n two",
        "FROM_SHELL": "mine",
    }


def test_later_files_win_and_flags_beat_them_all(tmp_path):
    (tmp_path / "one").write_text("A=1\nB=1\nC=1")
    (tmp_path / "two").write_text("B=2\nC=2")

    found = collect(["C=3", "C= 'x'=y ", "D"], ["one", tmp_path / "two"], tmp_path, {"D": ""})

    assert found == {"A": "1", "B": "2", "C": " 'x'=y ", "D": ""}


@pytest.mark.parametrize(
    ("line", "says"),
    [
        ("MY-KEY=hunter2", "NAME=VALUE"),
        ("KEY: hunter2", "NAME=VALUE"),
        ("hunter2", "no = sign"),
        ('KEY="hunter2\nB="b"', "KEY opens a quote"),
        ("KEY=\u201chunter2\u201d", "curly"),
        ("KEY=hunter2\0", "NUL"),
    ],
)
def test_a_wrong_line_is_named_but_not_shown(tmp_path, line, says):
    (tmp_path / "vars").write_text(f"A='1\n'\n{line}\n")

    with pytest.raises(BadInput, match=f"vars, line 3.*{says}") as caught:
        collect([], ["vars"], tmp_path, {})
    assert "hunter2" not in str(caught.value)


@pytest.mark.parametrize(
    ("flags", "files", "says"),
    [(["UNSET"], [], "UNSET is not set"), (["1A=b"], [], "'1A'"), ([], ["none"], "No such file")],
)
def test_what_gives_no_variable_is_refused(tmp_path, flags, files, says):
    with pytest.raises(BadInput, match=says):
        collect(flags, files, tmp_path, {})
