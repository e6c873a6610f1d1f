"""The code that is shipped, against real git."""

import os
import random
import shutil
import subprocess

import pytest

from tpuctl.jobspec.bundle.ignore import as_expressions, is_shipped
from tpuctl.jobspec.bundle.pack import Bundle


@pytest.fixture
def repo(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    monkeypatch.setenv("GIT_CONFIG_NOSYSTEM", "1")
    for name in ("XDG_CONFIG_HOME", "GIT_CONFIG_GLOBAL", "GIT_DIR", "GIT_INDEX_FILE"):
        monkeypatch.delenv(name, raising=False)
    put(tmp_path, "home/.gitconfig", text="[user]\nname = Ada\nemail = ada@example.com\n")
    git(tmp_path, "init", "repo")
    return tmp_path / "repo"


def git(folder, *words):
    done = subprocess.run(["git", *words], cwd=folder, capture_output=True, check=True)
    return os.fsdecode(done.stdout)


def put(folder, *names, text="x"):
    for name in names:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)


def shipped(folder):
    return [name for name in Bundle.of({"": folder}).members if not name.endswith("ignore")]


def kept_by_git(folder):
    git(folder, "add", "--all")
    names = git(folder, "ls-files", "-z", "--recurse-submodules").split("\0")
    return sorted(name for name in names if name and not name.endswith("ignore"))


def test_every_source_of_gits_rules_counts_for_a_job_inside_a_repository(repo, tmp_path):
    job = repo / "jobs/bert"
    put(job, "a.py", "above", "private", "global", "sub/nested", "sub/b.log", "c.log", ":(x) é\n*")
    put(job, "data/loader.py", "data/big.bin")
    put(repo, ".gitignore", text="/jobs/bert/above\n*.log\ndata/")
    put(repo, ".git/info/exclude", text="private")
    put(tmp_path, "home/.config/git/ignore", text="global")
    put(job, "sub/.gitignore", text="nested\n!b.log")
    git(job, "add", "--force", "data/loader.py")

    assert shipped(job) == [":(x) é\n*", "a.py", "data/loader.py", "sub/b.log"] == kept_by_git(job)
    assert is_shipped(job / "data/loader.py", job)
    assert not is_shipped(job / "data/big.bin", job)


def test_a_submodule_has_its_own_rules_and_a_worktree_its_repositorys(repo, tmp_path):
    git(tmp_path, "init", "library")
    put(tmp_path / "library", "table.csv")
    put(tmp_path / "library", ".gitignore", text="*.o")
    git(tmp_path / "library", "add", ".")
    git(tmp_path / "library", "commit", "-m", "First")
    git(repo, "-c", "protocol.file.allow=always", "submodule", "add", "../library", "lib")
    put(repo, "lib/built.o", "mine.o", "mine.csv")
    put(repo, ".git/info/exclude", text="*.csv")

    assert shipped(repo) == [".gitmodules", "lib/table.csv", "mine.o"] == kept_by_git(repo)

    git(repo, "commit", "-m", "First")
    git(repo, "worktree", "add", "../other")
    put(tmp_path, "other/new.csv")
    assert shipped(tmp_path / "other") == [".gitmodules", "mine.o"]


@pytest.mark.parametrize("seed", range(8))
def test_any_rules_give_what_git_gives(repo, seed):
    chance = random.Random(seed)
    folders = ["", "a/", "b/", "a/b/", "a/b/a/"]
    files = [folder + name for folder in folders for name in ("x.py", "y.log", "z")]
    patterns = ["*", "*/", "b", "b/", "/a", "a/*", "a/**", "**/b/z", "*.log", "*.py", "[xz]*"]
    put(repo, *files)
    git(repo, "add", *chance.sample(files, 2))
    for folder in chance.sample(folders, 3):
        lines = (chance.choice(["", "!"]) + each for each in chance.sample(patterns, 4))
        put(repo, f"{folder}.gitignore", text="\n".join(lines))

    assert shipped(repo) == kept_by_git(repo)


def test_our_ignore_file_and_skypilots_take_away_even_tracked_files(repo):
    put(repo, "a.py", "private/notes", "docs/a", "src/data/raw/x", "src/top", "top", "b.log")
    put(repo, ".gitignore", text="*.log")
    git(repo, "add", ".")
    put(repo, ".skyignore", text="private/\ndata/raw\n/top\n!b.log")
    put(repo, ".tpuctlignore", text="docs")

    assert shipped(repo) == ["a.py", "src/top"]
    # What .skyignore lists is often where a job saves, and that must be stored.
    assert len(as_expressions(repo)) == 1


def test_our_ignore_file_brings_back_a_file_from_a_folder_that_git_ignores(repo):
    put(repo, "data/labels.csv", "data/big.bin", "vendor/a.py", "wandb/labels.csv")
    put(repo, ".gitignore", text="data/\nvendor/\nwandb/")
    put(repo, ".tpuctlignore", text="!data/labels.csv\n!vendor/")

    assert shipped(repo) == ["data/labels.csv", "vendor/a.py"]


def test_source_is_shipped_from_a_folder_that_is_also_an_environment(repo):
    put(repo, "env/cartpole.py", "env/pyvenv.cfg", "env/lib/site.py", ".venv/pyvenv.cfg", ".venv/x")
    put(repo, "pyvenv.cfg", "lib/mine.py", "bin/python", "tests/fake/conda-meta/history")
    put(repo, ".env/make.py", ".env/production")
    git(repo, "add", "lib", "tests", ".env")

    bundle = Bundle.of({"": repo})

    sources = [".env/make.py", "env/cartpole.py", "lib/mine.py", "tests/fake/conda-meta/history"]
    assert (list(bundle.members), bundle.credential_files) == (sources, (".env/production",))


def test_credentials_stay_behind_though_git_tracks_them(repo):
    put(repo, "a.py", ".env", "deploy/id_rsa")
    git(repo, "add", ".")

    assert shipped(repo) == ["a.py"]


@pytest.mark.parametrize(("encoding", "end"), [("utf-16", "\r\n"), ("utf-8", "\r")])
def test_a_gitignore_counts_though_git_cannot_read_it(repo, encoding, end):
    put(repo, "a.py", "private/notes")
    (repo / ".gitignore").write_text(f"# mine{end}private/{end}", encoding)

    assert shipped(repo) == ["a.py"]


def test_a_job_in_a_folder_that_git_ignores_has_only_its_own_rules(repo):
    put(repo, "scratch/a.py", "scratch/b.log")
    put(repo, ".gitignore", text="*")
    put(repo, "scratch/.gitignore", text="*.log")

    assert shipped(repo / "scratch") == ["a.py"]


def test_a_pattern_matches_a_name_whose_accents_are_stored_apart(repo):
    put(repo, "a.py", "donne\u0301es/x")
    put(repo, ".tpuctlignore", text="donn\u00e9es/")

    assert shipped(repo) == ["a.py"]


@pytest.mark.parametrize("damage", ["{},\n}}", "// mine\n{}\n}}", "```json\n{}\n}}\n```"])
def test_a_key_stays_behind_though_an_edit_has_spoilt_its_json(repo, damage):
    put(
        repo,
        "key.json",
        text=damage.format('{\n "client_id": "1",\n "refresh_token": "made-up-one"'),
    )

    assert Bundle.of({"": repo}).credential_files == ("key.json",)


@pytest.mark.parametrize(
    ("encoding", "end"),
    [("utf-8", "\r\n"), ("utf-8", "\r"), ("utf-8-sig", "\n"), ("utf-16", "\r\n")],
)
def test_scripts_are_shipped_as_linux_needs_them_and_other_files_as_they_are(repo, encoding, end):
    text = "#!/bin/sh\necho caf\u00e9\n"
    saved, table = (each.replace("\n", end).encode(encoding) for each in (text, "a,b\n1,2\n"))
    (repo / "train.sh").write_bytes(saved)
    (repo / "table.csv").write_bytes(table)

    bundle = Bundle.of({"": repo}, {"extra.sh": saved})

    assert bundle.head("train.sh", 99) == bundle.head("extra.sh", 99) == text.encode()
    assert bundle.head("table.csv", 99) == table


def test_without_git_the_ignore_files_are_read_all_the_same(repo, monkeypatch):
    put(repo, "a.py", "b.log")
    put(repo, ".gitignore", text="*.log")
    monkeypatch.setenv("PATH", str(repo))

    assert (shutil.which("git"), shipped(repo)) == (None, ["a.py"])
