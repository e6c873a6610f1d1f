"""Bash source means what it did, except that a failure in a pipeline counts."""

import subprocess

import pytest

from tpuctl.agent.run.process import shell


def run(words, folder):
    done = subprocess.run(words, cwd=folder, capture_output=True, text=True, timeout=60)
    return done.returncode, done.stdout


@pytest.mark.parametrize(
    "source",
    [
        "yes | head -1",
        "yes | head -1 && echo next",
        "yes | xargs -n 1000 echo | head -c 1",
        "(echo a; exit 23) | grep -q a && echo found",
        "if seq 1000000 | grep -q 1; then echo found; fi",
        "! yes | grep -q y || echo found",
        'x=$(yes | head -2); echo "$x" "$(yes "a)" | head -1)"',
        "while true; do echo y; done | head -1",
        "false | cat || true; echo on",
        "set +e; (exit 3) | (exit 4)\necho ${PIPESTATUS[@]}",
        "echo 'a | b' \"c | d &\" e\\|f $'g\\' | h' # i | j",
        "cat <<E | cat\na | b & 'c\nE\ncat <<-'F'\n\td | e\n\tF\necho f | cat",
        "case b in a|b) echo 1 | cat;; (c|d) echo 2 ;; esac | cat",
        "case b in\n b) echo 1 | cat\nesac",
        "[[ b =~ ^(a|b)$ && ( 1 || 2 ) ]] && echo $((1|2)) $(( (1) & 3 )); ((1 | 2))",
        "for ((i = 0; i < (1|2); i++)) do echo $i | cat; done",
        "f() { echo $1 | cat; }; function g { f 2 | cat; }; function h()\n{ g|cat; }; h",
        "a=(x 'y | z'\n $(echo w | cat)); echo ${a[@]} ${b:-p|q} ${#a[@]} $#",
        "echo a >| f; cat <f 2>&1 |\n  # why\n  cat \\\n  | cat &>g; cat g",
        "cat <(yes | head -1) | cat; echo `echo a | cat`",
        "(echo a | cat); { (echo b) | (cat) }; if (true) | (cat) then echo c; fi",
        "set -u; IFS=; sleep 0 & a=$!; false & wait $a; wait $! || echo $?; wait; wait",
        "trap 'echo told' USR1; sleep 9 >f & (sleep 0.3; kill -USR1 $$) & wait || echo $?; kill %1",
        "echo a | { cat; }\necho b | while read x; do echo $x; done\necho done fi | cat",
        "true &\nwait; (true &); { true & }; for i in 1; do true & done; wait $!; echo $LINENO",
        "f() { true & echo a | cat; }; export -f f; echo 1 | xargs bash -ec f",
        'f() { echo a | cat; }; env -i /bin/bash -ec "$(declare -f f); f"',
        "time -p echo a | cat",
        "echo a | cat\n# why\n\necho ${PIPESTATUS[1]}",
        "sleep 60 & kill -9 $!; wait; echo on",
    ],
)
def test_sound_source_does_what_plain_bash_does(source, tmp_path):
    words = shell.command(source, "job")

    assert "pipefail" not in words[2]
    assert run(words, tmp_path) == run(["bash", "-ec", source], tmp_path)


@pytest.mark.parametrize(
    "source",
    [
        "(exit 3) | cat",
        "yes | (exit 3) | cat",
        "(exit 2) | (exit 3) | cat",
        "x=$( (exit 3) | cat)",
        "f() { (exit 3) | cat; echo on; }; f",
        "{ (exit 3); echo on; } | cat",
        "for i in 1; do (exit 3) |\n cat; done",
        "case a in a) (exit 3) | cat ;; esac",
        "cat <<E\n'\nE\n(exit 3) | cat >/dev/null",
        "(exit 3) | cat || exit",
        "(exit 3) | { cat; }\ntrue",
        "(exit 3) | cat & wait",
        "x=$( (exit 3) <<E | cat\na\nE\n)",
        "sh -c 'kill -9 $$' & a=$!; kill -0 $a || true; wait || exit 3",
        "trap 'true' EXIT; time (exit 3) | cat",
    ],
)
def test_a_failure_anywhere_in_a_pipeline_ends_the_script(source, tmp_path):
    code, printed = run(shell.command(f"{source}\necho on", "job"), tmp_path)

    assert code == 3
    assert "on" not in printed


@pytest.mark.parametrize("source", ["echo 'a | cat", 'echo "a | cat', "echo a |", "if a | b"])
def test_broken_source_is_left_for_bash_to_refuse(source, tmp_path):
    assert run(shell.command(source, "job"), tmp_path) == (2, "")


def test_a_here_document_feeds_a_pipeline_in_a_substitution(tmp_path):
    source = "x=$(cat <<E | cat\na ) | b\nE\necho c | cat); echo $x"

    assert run(shell.command(source, "job"), tmp_path) == (0, "a ) | b c\n")


@pytest.mark.parametrize("signal", ["", "-9", "-s TERM"])
def test_killing_a_pipeline_in_the_background_ends_its_commands(signal, tmp_path):
    """One that lived on would hold the output open."""
    source = f"""
        sleep 600 | (touch begun; exec sleep 600) &
        until [ -f begun ]; do sleep 0.05; done
        kill {signal} $!; wait; echo on
    """

    assert run(shell.command(source, "job"), tmp_path) == (0, "on\n")


def test_a_trace_shows_only_the_jobs_own_commands(tmp_path):
    words = shell.command("exec 2>&1; set -x; true | true; set +x", "job")

    assert run(words, tmp_path) == (0, "+ true\n+ true\n+ set +x\n")
