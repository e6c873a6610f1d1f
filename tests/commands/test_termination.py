"""A job that is told to stop can save, whatever stands between it and the agent."""

import sys

import pytest

pytestmark = [pytest.mark.slow, pytest.mark.skipif(sys.platform != "linux", reason="needs /proc")]

# As torch's DataLoader does, it fails when its worker has died.
TRAIN = """
    import multiprocessing, signal, sys, time

    def train():
        loader = multiprocessing.get_context("fork").Process(target=time.sleep, args=(600,))
        loader.start()
        told = []
        signal.signal(signal.SIGTERM, lambda *_: told.append(1))
        print("training")
        while not told:
            time.sleep(0.02)
        time.sleep(0.5)
        assert loader.is_alive(), "the loader was killed"
        print(f"saving after {len(told)} signal")
        open("checkpoint", "w").close()
        loader.kill()

    if __name__ == "__main__":
        train()
"""
LAUNCHERS = {
    "wrapper.sh": "trap 'test -e checkpoint || touch early' EXIT\npython train.py\ntouch next",
    "run.py": """
        import subprocess
        subprocess.run("python train.py; touch next", shell=True)
        open("next", "w")
    """,
    "relay.py": """
        import subprocess
        for line in subprocess.Popen(["python", "train.py"], stdout=subprocess.PIPE).stdout:
            print(line.decode(), end="")
    """,
    "forward.py": """
        import signal, subprocess
        signal.signal(signal.SIGTERM, lambda *_: child.terminate())
        child = subprocess.Popen(["python", "train.py"])
        child.wait()
    """,
    # As torch.multiprocessing.spawn does, it has the child interrupted when the launcher dies.
    "spawn.py": """
        import ctypes, multiprocessing, signal, train
        def work():
            ctypes.CDLL(None).prctl(1, signal.SIGINT, 0, 0, 0)
            train.train()
        if __name__ == "__main__":
            child = multiprocessing.get_context("spawn").Process(target=work)
            child.start()
            child.join()
            open("next", "w")
    """,
    # As torch_xla.launch does.
    "pool.py": """
        import concurrent.futures, multiprocessing, train
        if __name__ == "__main__":
            context = multiprocessing.get_context("spawn")
            with concurrent.futures.ProcessPoolExecutor(1, context) as pool:
                pool.submit(train.train).result()
            open("next", "w")
    """,
    # As the real one does, it passes a signal on to its worker's whole group.
    "torchrun": """
        import os, signal, subprocess
        signal.signal(signal.SIGTERM, lambda *_: os.killpg(child.pid, signal.SIGTERM))
        child = subprocess.Popen(["python", "train.py"], start_new_session=True)
        child.wait()
    """,
}


@pytest.mark.parametrize(
    "source",
    [
        "python train.py; touch next",
        "python train.py 2>&1 | tee train.log | grep --line-buffered . && touch next",
        'python train.py | while read -r line; do echo "$line"; done',
        "yes | python train.py",
        "bash wrapper.sh | tee train.log",
        "sh -c 'python train.py; touch next'",
        "timeout 1h python train.py",
        "nohup python train.py &",
        "python run.py",
        "python forward.py",
        "python spawn.py | tee train.log",
        "python pool.py",
        "python torchrun",
    ],
)
def test_the_program_saves_and_nothing_after_it_runs(host, source):
    for name, text in {"train.py": TRAIN, **LAUNCHERS}.items():
        host.write(name, text)
    host.start(source)
    host.until_printed("training")

    ending = host.stop()

    assert "saving after 1 signal" in host.log
    assert host.has("checkpoint")
    assert not host.has("next")
    assert not host.has("early")
    assert not ending.killed
    assert ending.sigterm_at < ending.at
    assert ending.failed_at is None
    assert host.has(".signal-while-running-True")


def test_a_program_whose_launcher_reads_its_output_can_still_print_and_save(host):
    host.write("train.py", TRAIN)
    host.write("relay.py", LAUNCHERS["relay.py"])
    host.start("python relay.py")
    host.until_printed("training")

    assert not host.stop().killed
    assert host.has("checkpoint")


def test_what_a_trap_starts_is_left_to_finish(host):
    host.start("trap 'sleep 0.5 && touch saved; exit' TERM; sleep 600 & echo ready; wait")
    host.until_printed("ready")

    assert not host.stop().killed
    assert host.has("saved")


def test_a_program_with_no_handler_ends_at_once_also_in_a_pipeline(host):
    host.start("""yes | python -c 'import time; print("ready"); time.sleep(600)' | cat""")
    host.until_printed("ready")

    ending = host.stop()

    assert (ending.code, ending.killed) == (143, False)


def test_a_program_that_stays_is_killed_when_its_time_is_up(host):
    host.start("trap '' TERM; echo ready; sleep 600", grace=0.5)
    host.until_printed("ready")

    ending = host.stop()

    assert (ending.code, ending.killed) == (137, True)


@pytest.mark.parametrize(
    "source",
    [
        "python -c 'import signal as s; s.signal(15, print); s.raise_signal(15)'",
        "kill $$",
    ],
)
def test_a_job_that_left_on_another_sigterm_has_no_result_until_the_notice_comes(host, source):
    host.start(source, notice=600.0)
    host.until_printed("checking for a host shutdown")

    assert not host.has(".ending")
    assert host.stop().code == 0
