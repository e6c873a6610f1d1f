import pytest

from support.waiting import eventually
from tpuctl.sim.hosts.process_tree import is_alive
from tpuctl.sim.hosts.systemd import Systemd
from tpuctl.sim.hosts.unit import BadUnit, parse

UNIT = """
[Unit]
Description=A test
After=network-online.target
StartLimitIntervalSec={interval}
[Service]
Type=simple
ExecStart=/usr/bin/env bash "$TPUCTL_ROOT/opt/my service"
Environment="GREETING=good day" OTHER=1
Restart=always
RestartSec=10ms
KillMode=control-group
LimitNOFILE=200
LimitMEMLOCK=infinity
[Install]
WantedBy=multi-user.target
"""


def installing(body, interval=0):
    return (
        f"cat > 'opt/my service' <<'END'\n{body}\nEND\n"
        f"cat > etc/systemd/system/job.service <<END\n{UNIT.format(interval=interval)}END\n"
        "systemctl daemon-reload\n"
    )


@pytest.mark.slow
def test_a_service_gets_the_units_settings_and_not_the_callers(boot):
    body = 'echo "$GREETING, $(ulimit -n), ${CALLER-unset}"; sleep 600'
    machine = boot(installing(body) + "CALLER=1 systemctl start job; systemctl is-active job")

    assert machine.booted() == ["active", "startup-script exit status 0"]
    assert eventually(lambda: machine.lines("var/log/job.log")) == ["good day, 200, unset"]


def test_a_dead_service_is_restarted_only_after_the_rest_of_it_is_killed(boot, escapees):
    body = (
        "if [ -e main ]; then\n"
        "  for pid in $(cat pids); do kill -0 $pid 2>/dev/null && echo survivor; done\n"
        "  echo restarted; exec sleep 600\n"
        f"fi\necho $$ > main\n{escapees}exec sleep 600"
    )
    machine = boot(installing(body) + "systemctl restart --no-block job.service")
    machine.processes("pids", 3)

    machine.processes("main", 1)[0].kill()

    eventually(lambda: "restarted" in machine.lines("var/log/job.log"))
    assert machine.lines("var/log/job.log") == [
        "systemd: main process exited, status -9",
        "restarted",
    ]


@pytest.mark.slow
def test_stop_returns_when_the_service_is_gone_and_spares_the_rest_of_the_host(boot, escapees):
    machine = boot(
        installing(f"{escapees}exec sleep 600") + "sleep 600 & echo $! > other\n"
        "systemctl start job; mkfifo go; read < go; systemctl stop job; systemctl is-active job"
    )
    victims = machine.processes("pids", 3)

    eventually((machine.root / "go").exists)
    (machine.root / "go").write_text("\n")

    assert machine.booted() == ["inactive", "startup-script exit status 3"]
    assert not any(map(is_alive, victims))
    assert is_alive(machine.processes("other", 1)[0])


@pytest.mark.slow
def test_a_service_can_restart_itself(boot):
    body = "[ -e once ] || { touch once; systemctl restart job; }; echo $$ >> main; exec sleep 600"
    machine = boot(installing(body) + "systemctl start job")

    assert is_alive(machine.processes("main", 1)[0])


@pytest.mark.slow
def test_an_enabled_service_starts_at_the_next_boot(hosts, boot):
    install = installing("echo $$ > main; exec sleep 600")
    machine = boot(f"[ -e once ] && exit; touch once\n{install}systemctl enable job.service")
    machine.booted()
    assert not (machine.root / "run/job.service.state").exists()

    hosts.halt(machine.guest, wipe=False)
    hosts.boot(machine.guest)
    [main] = machine.processes("main", 1)
    hosts.halt(machine.guest, wipe=False)

    assert not is_alive(main)


@pytest.mark.slow
def test_a_crash_loop_ends_at_the_start_limit(boot):
    machine = boot(installing("echo >> starts; exit 1", interval=600) + "systemctl start job")

    eventually(lambda: "too quickly" in "".join(machine.lines("var/log/job.log")))

    assert len(machine.lines("starts")) == 5


@pytest.mark.parametrize(
    ("command", "code", "message"),
    [
        ("start nothing", 5, "Unit nothing.service not found."),
        ("restart late.service", 5, "daemon-reload"),
        ("enable late.service", 1, "daemon-reload"),
        ("start bad", 1, "bad unit file setting"),
        ("start --quickly plain", 1, "unrecognized option"),
        ("poweroff", 1, "Unknown command verb"),
        ("start", 1, "Too few arguments"),
        ("enable plain", 0, "will not start at boot"),
        ("stop edited", 0, "changed on disk"),
    ],
)
def test_systemctl_points_out_mistakes(root, command, code, message):
    def write(name, text="[Service]\nExecStart=/bin/true\n"):
        (root / f"etc/systemd/system/{name}.service").write_text(text)

    systemd = Systemd(root)
    write("plain")
    write("edited")
    write("bad", "[Service]\n")
    systemd.systemctl(["daemon-reload"])
    write("late")
    write("edited", "")

    outcome = systemd.systemctl(command.split())

    assert outcome.code == code
    assert message in outcome.stderr


@pytest.mark.parametrize(
    "lines",
    [
        "ExecStart=python3 agent.pyz",
        'ExecStart=/bin/echo "open',
        "ExecStart=/bin/echo 100%",
        "ExecStart=/bin/echo $HOME",
        "ExecStart=/bin/true\nExecStart=/bin/true",
        "ExecStart=/bin/true\nRestrat=always",
        "ExecStart=/bin/true\nRestart=sometimes",
        "ExecStart=/bin/true\nRestartSec=soon",
        "ExecStart=/bin/true\nLimitNOFILE=many",
        "ExecStart=/bin/true\nEnvironment=A=two words",
        "ExecStart=/bin/true\nStartLimitIntervalSec=0",
    ],
)
def test_a_unit_that_would_not_do_what_it_says_is_refused(lines):
    with pytest.raises(BadUnit):
        parse(f"[Service]\n{lines}\n")
