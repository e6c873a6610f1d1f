import subprocess

import pytest

from tpuctl.errors import BadInput
from tpuctl.jobspec.resolve import resolve

JOB = """\
name: My Modèl  # café
include: common
setup: |
  pip install a
  pip install b
run: python train.py --lr 3e-4
envs:
  VERSION: 1.10
  FLAG: no
  ID: 007
  EMPTY:
data:
keep_checkpoints: no
"""


@pytest.fixture
def job(tmp_path):
    def job(text, *arguments, encoding="utf-8"):
        (tmp_path / "bert" / "common").mkdir(parents=True, exist_ok=True)
        (tmp_path / "bert" / "job.yaml").write_bytes(text.encode(encoding))
        return resolve("bert", arguments, tmp_path)

    return job


def block(script):
    return "run: |\n" + "".join(f"  {line}\n" for line in script.split("\n"))


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le"])
@pytest.mark.parametrize("end", ["\n", "\r\n"])
def test_values_reach_the_job_as_typed_however_the_file_was_saved(job, encoding, end):
    read = job(JOB.replace("\n", end), encoding=encoding)

    assert (read.name, read.command) == ("my-model", "python train.py --lr 3e-4")
    assert read.setup == "pip install a\npip install b\n"
    assert read.envs == {"VERSION": "1.10", "FLAG": "no", "ID": "007", "EMPTY": ""}
    assert (read.data, read.keep_checkpoints, list(read.folders)) == ("", False, ["", "common"])


@pytest.mark.parametrize(
    ("text", "says"),
    [
        ("", "no keys"),
        ("- run", "no keys"),
        ("```yaml\nrun: a\n```", "Remove the ```"),
        ("name: a", "no `run`"),
        ("run: ' '", "no `run`"),
        ("name: a\nrnu: b", "line 2.*Did you mean `run`"),
        ("run: a\nrun: b", "line 2.*duplicate"),
        ("run: a\nenvs:\n  A: 1\n  A: 2", "line 4.*duplicate"),
        ("run: a\nenvs:\n\tA: 1", "line 3.*not tabs"),
        ("run: a\n---\nrun: b", "line 3.*2 tasks"),
        ("run: train --name \u201cfirst try\u201d", "line 1.*curly quotes"),
        ("run: a\nenvs:\n  A: \u201cb\u201d", "line 3.*curly quotes"),
        ("run: train \u2014lr 1", "line 1.*long dash"),
        ("run: echo a: b", "quote"),
        ("run: [python, train.py]", "must be text"),
        ("run: a\nenvs: [A=1]", "line 2.*NAME: value"),
        ("run: a\nenvs: {MY-KEY: 1}", "envs.MY-KEY"),
        ("run: a\n[x]: b", "Keys should be strings"),
        ('run: a\nenvs: {A: "x\\0y"}', "line 2.*NUL"),
        ('run: a\nworkdir: "\\ud800"', "half a character"),
        ("run: python a\0", "UTF-8"),
        ("run: python\N{NO-BREAK SPACE}train.py", "no-break"),
        ("name:\N{NO-BREAK SPACE}a\nrun: b", "no-break"),
        ("run:\n  cd src\n  python train.py", r"run: \|"),
        ("run: python train.py \\\n  --lr 1", r"run: \|"),
        ("run: a\nsetup: >\n  pip install \\\n  b", r"setup: \|"),
        ("run: a\nworkdir: ~nobody-at-all/x", "not a folder"),
        ("run: a\ninclude: [common, ../other/common]", "two folders"),
        ("run: a\nkeep_checkpoints: maybe", "keep_checkpoints"),
    ],
)
def test_a_wrong_file_is_refused_with_the_place_and_the_cause(job, text, says):
    with pytest.raises(BadInput, match=rf"(?s)job\.yaml.*{says}"):
        job(text)


@pytest.mark.parametrize(
    "script",
    ['echo "\u201ca\u201d" # \u201cb\u201d', "cat <<END\n\u201ca\u201d\nEND", "echo it\u2019s"],
)
def test_curly_quotes_may_be_part_of_a_text(job, script):
    assert job(block(script)).command == script


@pytest.mark.parametrize("start", ["run: ", "run:\n  ", "run: >\n  "])
def test_one_command_may_be_folded_over_lines(job, start):
    assert job(f"{start}python train.py\n  --lr 1\n").command == "python train.py --lr 1"


@pytest.mark.parametrize(
    ("script", "printed"),
    [
        ("printf '[%s]' x", "[x][a b][$c]"),
        ("printf '[%s]' x  # it's quick", "[x][a b][$c]"),
        ("printf '[%s]' x\n\n# printf $1", "[x][a b][$c]"),
        ("say() { printf '[%s]' \"$1\"; }\nsay x\nprintf '[%s]'", "[x][a b][$c]"),
        ("# don't\nprintf '[%s]' \\\n  x;", "[x][a b][$c]"),
        ("printf '[%s]' \\\n  x \\", "[x][a b][$c]"),
        ("cd / && printf '[%s]' '$1 |' x#y \"#\" 2>&1", "[$1 |][x#y][#][a b][$c]"),
        ("printf '[%s]' $(echo x | cat)", "[x][a b][$c]"),
        ('printf \'[%s]\' "it\'s" "$@" "that\'s" | cat', "[it's][a b][$c][that's]"),
        ('printf "[%s]" "${2}"', "[$c]"),
    ],
)
def test_arguments_reach_the_command_whole(job, script, printed):
    read = job(block(script), "a b", "$c")

    shell = ["bash", "-ec", read.command, read.name, *read.arguments]
    assert subprocess.check_output(shell, text=True) == printed


@pytest.mark.parametrize(
    "script",
    [
        "python a.py | tee log",
        "python a.py |\n  tee log",
        "python a.py &",
        "for n in 1 2; do python a.py; done",
        "if true; then\n  python a.py\nfi",
        "(cd src; python a.py)",
        "python - <<'END'\nprint(1)\nEND",
    ],
)
def test_arguments_with_no_clear_place_are_refused(job, script):
    assert job(block(script)).command == script
    with pytest.raises(BadInput, match="where they belong"):
        job(block(script), "--lr")


def test_a_job_file_never_ships_the_home_folder(job, tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path / "bert"))

    with pytest.raises(BadInput, match="home directory"):
        job("run: a")


def test_a_command_ships_its_folder_unless_that_is_home(tmp_path, monkeypatch):
    assert resolve(None, ["python", "a.py"], tmp_path).folders == {"": tmp_path}
    monkeypatch.setenv("HOME", str(tmp_path))
    assert resolve(None, ["python", "a.py"], tmp_path).folders == {}
    assert "no files are uploaded" in resolve(None, ["ls"], tmp_path).warnings[0]


def test_a_folder_with_a_job_file_hides_the_bundled_job_of_its_name(tmp_path):
    (tmp_path / "mnist").mkdir()
    assert resolve("mnist", [], tmp_path).data == "mnist"
    (tmp_path / "mnist" / "job.yml").write_text("run: mine")
    assert resolve("mnist", [], tmp_path).command == "mine"


@pytest.mark.parametrize(
    ("given", "arguments", "says"),
    [
        ("resent", [], "Did you mean resnet"),
        ("src/trian.py", [], "Did you mean src/train.py"),
        ("notes.txt", [], "after --"),
        ("src", [], "no job.yaml.*tpuctl run src/train.py"),
        ("python", ["train.py", "a b"], "tpuctl run -- python train.py 'a b'`"),
        ("python train.py", [], "tpuctl run -- python train.py`"),
        ("x" * 300, [], "too long"),
        (None, [], "nothing to run"),
    ],
)
def test_what_is_not_a_job_gets_a_hint(tmp_path, given, arguments, says):
    (tmp_path / "src").mkdir()
    for name in ("notes.txt", "src/data.py", "src/train.py"):
        (tmp_path / name).touch()

    with pytest.raises(BadInput, match=says):
        resolve(given, arguments, tmp_path)
