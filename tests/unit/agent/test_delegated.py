from tpuctl.agent.run.process.delegated import Delegated
from tpuctl.agent.run.process.process_table import Process

CLIENT, SHIM, PROGRAM = 4_000_001, 4_000_002, 4_000_003


def test_a_docker_client_keeps_its_program_even_if_it_seems_older_than_the_command(tmp_path):
    (tmp_path / "proc").mkdir()
    delegated = Delegated(tmp_path)
    for pid, cgroup in ((SHIM, "containerd.service"), (PROGRAM, f"docker-{'a' * 64}.scope")):
        (tmp_path / f"proc/{pid}").mkdir()
        (tmp_path / f"proc/{pid}/cgroup").write_text(f"0::/system.slice/{cgroup}\n")
    client = Process(CLIENT, 1, CLIENT, False, age=60, listed_command="docker exec box train")
    program = Process(PROGRAM, SHIM, PROGRAM, False, age=0, listed_command="train")

    (found,) = delegated.find([client, program], tree={CLIENT})

    # Otherwise SIGTERM would end the client, and with it the output of the program that is saving.
    assert (found.pid, found.parent) == (PROGRAM, CLIENT)
