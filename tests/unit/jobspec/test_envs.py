import os
import subprocess

import pytest

from tpuctl.cluster.runs.prepare import PreparedJob
from tpuctl.config.settings import Settings
from tpuctl.errors import BadInput
from tpuctl.jobspec.envs import collect

FILE = r"""# café
export PLAIN=a b  # a comment
  SPACED = null
DOLLAR="$HOME \${X}"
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
        ('KEY="hunter2\nB="b"', "KEY has an unclosed quote"),
        ("KEY=\u201chunter2\u201d", "curly"),
        ("KEY=hunter2\0", "NUL"),
        ("KEY=a${hunter2}b", "KEY uses a .* variable that is not set"),
        ("KEY=${NONE:-${A}}hunter2", "KEY uses a"),
        ("'KEY'=hunter2", "NAME=VALUE"),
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


def test_variables_expand_as_they_do_in_a_shell(tmp_path):
    text = r"""ROOT=runs
OUT=${ROOT}/first
QUOTED="${OUT} of ${USER}"
ROOT=${ROOT}/again
DEFAULT=${NONE:-a}${EMPTY:-b}${USER:-c}${NONE:-}
KEPT='${ROOT} \\ \$'
ESCAPED="\${ROOT} \\${USER}"
BARE=\${ROOT}
JOINED="a\
b"
"""
    (tmp_path / "vars").write_text(text)
    shell = {"USER": "ada", "EMPTY": "", "ROOT": "other", "PATH": os.defpath}

    found = collect([], ["vars"], tmp_path, shell)

    script = ["bash", "-ac", '. ./vars; for name; do echo "${!name}"; done', "-", *found]
    printed = subprocess.check_output(script, cwd=tmp_path, env=shell, text=True)
    assert list(found.values()) == printed.splitlines()
    assert (len(found), found["OUT"]) == (8, "runs/first")


@pytest.mark.parametrize("quote", ["", "'", '"'])
@pytest.mark.parametrize("secret", ["pa$$word", "$2b$12$USER", "end$", "a${b", "$(id)`id`"])
def test_a_secret_keeps_its_dollar_signs(tmp_path, quote, secret):
    (tmp_path / "vars").write_text(f"PASSWORD={quote}{secret}{quote}\nCOPY=${{PASSWORD}}")

    found = collect([], ["vars"], tmp_path, {"USER": "ada"})

    assert found == {"PASSWORD": secret, "COPY": secret}


def test_a_file_sees_earlier_files_and_the_flags(tmp_path):
    (tmp_path / "one").write_text("A=1\nB=1")
    (tmp_path / "two").write_text("C=${A}${B}")

    assert collect(["B=2"], ["one", "two"], tmp_path, {})["C"] == "12"


def test_values_that_double_on_each_line_are_refused(tmp_path):
    (tmp_path / "vars").write_text("A=x\n" + "A=${A}${A}\n" * 100)

    with pytest.raises(BadInput, match=r"line 18.*limit"):
        collect([], ["vars"], tmp_path, {})


def test_a_value_that_takes_in_a_secret_is_a_secret_too(tmp_path):
    (tmp_path / "vars").write_text("HEADER=Bearer ${API_TOKEN}\nLOGIN=ada/${MINE}\nRUN=${USER}-1")
    shell = {"API_TOKEN": "made-up-one", "MINE": "made-up-two", "USER": "ada-lovelace"}

    prepared = PreparedJob.of(
        Settings(shell, tmp_path), None, ["true"], {"env_file": "vars", "secret": "MINE"}
    )

    assert prepared.job.envs == {"RUN": "ada-lovelace-1"}
    assert prepared.detected_secrets.keys() == {"HEADER", "LOGIN"}
