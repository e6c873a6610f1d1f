"""A command's exit code and cause are true."""

import sys

import pytest

pytestmark = pytest.mark.slow
linux = pytest.mark.skipif(sys.platform != "linux", reason="needs /proc")

CRASH = "python -c 'raise ValueError(\"no data\")'"
ENDLESS = "python -c 'while True: print(1)'"
HANGS_AT_EXIT = "import atexit, sys, time\natexit.register(time.sleep, 600)\n"


@pytest.mark.parametrize(
    ("source", "code"),
    [
        (f"{CRASH} 2>&1 | tee log; touch next", 1),
        (f"{CRASH} | tee log && touch next", 1),
        (f"yes | {CRASH} | head -20; touch next", 1),
        (f"{ENDLESS} | head -1; {ENDLESS} 2>&1 | head -1", 0),
        ("python -c 'raise BrokenPipeError' | cat; touch next", 1),
        ("echo '(exit 3) | cat' >train.sh; bash train.sh; touch next", 3),
        ("echo 'false | cat; yes | head -1' >train.sh; bash train.sh", 0),
        ("(exit 3) & sleep 0.2 & sleep 0.1; wait; touch next", 3),
        ("echo '(exit 3) & true & wait' >sweep.sh; bash sweep.sh", 3),
        ("sleep 600 & kill $!; wait", 0),
        ("(exit 3) & wait $! || true; wait", 0),
    ],
)
def test_pipelines_and_wait(host, source, code):
    assert host.run(source).code == code, host.log
    assert not host.has("next")


@pytest.mark.parametrize(
    ("script", "code"),
    [
        ("if [ -f nothing ]; then echo found; fi", 0),
        ("if echo a | grep -q b; then echo found; fi", 0),
        ("while read line; do :; done </dev/null", 0),
        ("! echo a | grep -q b", 0),
        ("cd /; false | cat || true\n\n# The end.", 0),
        ("cat <(grep a /dev/null); sleep 0.2", 0),
        ("false || true; cd /\n(exit 3) | cat", 3),
        ("nohup pyton &\nsleep 0.5", 127),
        ("(exit 3) 2>&1 | tee log\necho done\nexit 0", 3),
        ("set -eu; trap : EXIT; IFS=,\n(exit 3) | tee -a log\nexit 4", 3),
        ("(exit 3) | tee log; true | tee other; exit 4", 4),
        ("(exit 3) | tee log\ntrue | tee other", 3),
        ("for code in 3 0; do (exit $code) | tee log; done; echo done", 0),
        ("set -e; (exit 3) | tee log || true; echo done", 0),
        ("set -e; (exit 3) | tee log; [ ${PIPESTATUS[0]} = 3 ]", 0),
        ("set -e; false | cat; echo a | tee log | cat; yes | tee log | head -1; echo done", 0),
        ('set -e; mkdir out && cd "$_"; false || [ $? = 1 ]; [ "${PWD##*/}" = out ]', 0),
    ],
)
def test_a_called_script_fails_only_by_a_failure_that_it_did_not_expect(host, script, code):
    host.write("train.sh", script)

    assert host.run("bash train.sh").code == code, host.log


@pytest.mark.parametrize("program", ["pip list", "buffered"])
def test_a_python_that_only_lost_its_reader_has_not_failed(host, program):
    start = "import select, sys\np = select.poll(); p.register(1, 0); p.poll()\n"
    host.write("buffered.py", f"{start}print(1)")
    host.write("pip.py", f"{start}sys.modules['pip._internal'] = sys; sys.exit(1)")

    assert host.run(f"PYTHONUNBUFFERED= python -m {program} | true").code == 0, host.log


@linux
@pytest.mark.parametrize(
    ("source", "code"),
    [
        ("nohup python train.py 0 >log 2>&1 &", 0),
        ("python -c pass; nohup python train.py 5 >log 2>&1 & echo started; sleep 0.2", 5),
        ("setsid python train.py 5 & python -m http.server -b 127.0.0.1 0 &", 5),
        ("echo 'python train.py 5 &' >start.sh; sh start.sh", 5),
        ("setsid bash -c 'exec -a tmux bash -c \"python train.py 5; true\"' & sleep 0.3", 5),
        ("(sleep 1; touch model) &", 0),
    ],
)
def test_work_left_in_the_background_is_waited_for(host, source, code):
    host.write(
        "train.py",
        "import sys, time; time.sleep(1); open('model', 'w'); sys.exit(int(sys.argv[1]))",
    )

    assert host.run(source).code == code, host.log
    assert host.has("model")


@pytest.mark.parametrize(
    ("source", "code"),
    [("nohup pyton &", 127), ("IFS=,; nohup pyton & sleep 0.5", 127), (f"{CRASH} & sleep 2", 1)],
)
def test_work_that_failed_in_the_background_before_the_shell_ended_has_failed(host, source, code):
    assert host.run(source).code == code


@pytest.mark.parametrize(
    "helper",
    [
        "python -m http.server -b 127.0.0.1 0",
        "python -c 'import time; time.sleep(600)'",
        "while true; do date; sleep 0.5; done",
        "false",
    ],
)
def test_a_helper_beside_the_job_neither_holds_nor_fails_the_run(host, helper):
    assert host.run(f"{helper} & python -c pass").code == 0


@linux
def test_busy_work_beside_a_shorter_job_is_waited_for(host):
    host.write("busy.py", "import time\nwhile time.process_time() < 3.5: pass\nopen('model', 'w')")

    assert host.run("python busy.py & python -c pass").code == 0
    assert host.has("model")


@pytest.mark.parametrize(
    ("program", "source"),
    [
        ("raise ValueError('no data')", "python train.py 2>&1 | tee log"),
        ("sys.excepthook = print\nraise ValueError('no data')", "python -m train >log 2>&1"),
        ("try: raise ValueError('no data')\nexcept ValueError: sys.exit(1)", "python train.py"),
    ],
)
def test_a_program_that_hangs_after_a_crash_is_killed_and_explained(host, program, source):
    host.write("train.py", HANGS_AT_EXIT + program)

    ending = host.run(source, exit=0.5)

    assert (ending.code, ending.cause, ending.killed) == (1, "ValueError: no data", True)
    assert ending.failed_at < ending.at


def test_a_crash_that_the_stop_finds_hanging_is_still_a_failure(host):
    host.write("train.py", f"{HANGS_AT_EXIT}atexit.register(print, 'leaving')\n1 / 0")
    host.start("python train.py")
    host.until_printed("leaving")

    ending = host.stop()

    assert (ending.code, ending.cause) == (1, "ZeroDivisionError: division by zero")
    assert ending.failed_at < ending.sigterm_at


def test_what_a_job_catches_and_prints_never_kills_it(host):
    host.write(
        "train.py",
        """
        import atexit, code, sys, threading, time, traceback
        atexit.register(time.sleep, 1.5)
        try:
            1 / 0
        except ZeroDivisionError:
            traceback.print_exc()
            sys.excepthook(*sys.exc_info())
        code.InteractiveInterpreter().runsource("1 / 0")
        threading.Thread(target=lambda: 1 / 0).start()
        try:
            sys.exit(2)
        except SystemExit:
            time.sleep(1)
        """,
    )

    ending = host.run("python train.py", exit=0.1)

    assert (ending.code, ending.killed) == (0, False)


@pytest.mark.parametrize(
    ("source", "cause"),
    [
        (f"{CRASH} >log 2>&1", "ValueError: no data"),
        ("python -I -c 'raise KeyError(7)'", "KeyError: 7"),
        ("python launch.py", "ValueError: no data"),
        (f"{CRASH} 2>log || true; exit 3", ""),
        (
            "sh -c 'kill -9 $$'",
            "it was killed by SIGKILL, which often means that the host ran out of memory",
        ),
    ],
)
def test_a_failure_has_its_cause(host, source, cause):
    host.write("launch.py", f"import subprocess; subprocess.run({CRASH!r}, shell=True, check=True)")

    assert host.run(source).cause == cause


def test_a_secret_in_an_exception_is_masked_wherever_the_message_is_cut(host):
    host.environment["KEY"] = secret = "s3cret-" * 100
    source = """python -c 'import os; raise ValueError(os.environ["KEY"] * 9)'"""

    assert host.run(source, secrets=[secret]).cause == "ValueError: ***"


def test_the_hook_leaves_python_as_it_was(host):
    (host.folder / "site").mkdir()
    host.write("site/sitecustomize.py", "print('own')")
    host.write(
        "check.py",
        """
        import pickle, signal, sys
        assert signal.signal(signal.SIGTERM, print) is signal.SIG_DFL
        assert signal.getsignal(signal.SIGTERM) is print
        assert pickle.loads(pickle.dumps(sys.exit)) is sys.exit
        """,
    )

    assert host.run('PYTHONPATH="$PYTHONPATH:site" python check.py').code == 0
    assert host.log == "own\n"
