import subprocess
import sys

import psutil

from support.waiting import eventually
from tpuctl.sim.hosts.process_tree import is_alive

WITHOUT_ADOPTION = """
import subprocess, sys
from tpuctl.sim.hosts import process_tree
sys.platform = "darwin"
mine = process_tree.ProcessTree(process_tree.Marker("MARK", sys.argv[1]))
subprocess.run(["bash", "-c", sys.argv[2]], check=True)
sys.stdin.read()
mine.kill()
"""


def test_orphans_are_traced_where_they_cannot_be_adopted(root, escapees):
    unmarked = "env -i /bin/sleep 600 & echo $! >> pids\n"
    environment = {"MARK": str(root), "PATH": f"{root}/sbin:/usr/bin:/bin"}
    command = [sys.executable, "-c", WITHOUT_ADOPTION, root, escapees + unmarked]
    pids = root / "pids"

    with subprocess.Popen(["cat"], cwd=root, stdin=subprocess.PIPE) as unrelated:
        with subprocess.Popen(
            command, cwd=root, env=environment, stdin=subprocess.PIPE, start_new_session=True
        ) as top:
            eventually(lambda: pids.exists() and pids.read_text().count("\n") == 4)
            victims = [psutil.Process(int(pid)) for pid in pids.read_text().split()]

        assert top.returncode == 0
        assert not any(map(is_alive, victims))
        assert unrelated.poll() is None
