"""Real clients against process hosts. The tests share one slice of two hosts."""

import asyncio
import contextlib
import json
import os
import shlex
import shutil
import ssl
import subprocess
import sys
from datetime import datetime

import asyncssh
import psutil
import pytest
from cryptography import x509
from cryptography.hazmat.primitives import serialization

from support.gcloud import Gcloud, needs_gcloud
from support.waiting import eventually
from tpuctl.sim.hosts.process import ProcessHosts
from tpuctl.sim.hosts.process_tree import is_alive
from tpuctl.sim.server import Server
from tpuctl.sim.simulator import Simulator
from tpuctl.sim.wire import Request

ZONE = "us-central2-b"
NODES = f"/v2/projects/sim-project/locations/{ZONE}/nodes"
ANY_CERTIFICATE = "--iap-tunnel-insecure-disable-websocket-cert-check"
SLEEP = "echo $$; exec sleep 600"

needs_openssh = pytest.mark.skipif(shutil.which("scp") is None, reason="OpenSSH is not installed")


class Pod:
    def __init__(self, sim, folder):
        self.sim, self.folder, self.key = sim, folder, folder / "key"
        key = asyncssh.generate_private_key("ssh-ed25519")
        key.write_private_key(self.key)
        key.write_public_key(folder / "key.pub")
        self.key.chmod(0o600)
        sim.latencies.update(dict.fromkeys(sim.latencies, 0))
        sim.set_quota("v4-16", 16)
        node = {
            "acceleratorType": "v4-16",
            "runtimeVersion": "tpu-ubuntu2204-base",
            "networkConfig": {"enableExternalIps": True},
            "metadata": {"ssh-keys": f"ada:{key.export_public_key().decode()}"},
        }
        self.post("?nodeId=pod", node)
        sim.tick()
        (self.root,) = folder.glob("hosts/pod-w0-*")
        self.home = self.root / "home/ada"
        endpoint = sim.state()["nodes"][0]["networkEndpoints"][0]
        self.address = endpoint["accessConfig"]["externalIp"]

    @property
    def port(self):
        return int((self.root / "etc/ssh/sshd_config").read_text().removeprefix("Port "))

    def post(self, target, body):
        headers = {"authorization": f"Bearer {self.sim.token}"}
        answer = self.sim.handle(
            Request("POST", NODES + target, headers, json.dumps(body).encode())
        )
        assert answer.status == 200, answer.body
        return json.loads(answer.body)

    def attribute(self, key):
        block = self.post("/pod:getGuestAttributes", {})["guestAttributes"][0]
        return next(item["value"] for item in block["queryValue"]["items"] if item["key"] == key)

    def visit(self, action, user="ada"):
        """Run `action` on a connection to worker 0, whose key must be the published one."""
        host_key = asyncssh.import_public_key(f"ssh-ed25519 {self.attribute('ssh-ed25519')}")
        options = {"client_keys": [self.key], "known_hosts": ([host_key], [], [])}
        options |= {"config": None, "agent_path": None, "gss_host": None}

        async def visit():
            login = asyncssh.connect(self.address, self.port, username=user, **options)
            async with asyncio.timeout(60), login as link:
                return await action(link)

        return asyncio.run(visit())

    def run(self, command, **options):
        return self.visit(lambda link: link.run(command, **options))

    def openssh(self, program, *arguments, **options):
        known = self.folder / "known_hosts"
        known.write_text(f"pod ssh-ed25519 {self.attribute('ssh-ed25519')}\n")
        settings = {"Port": self.port, "HostKeyAlias": "pod", "UserKnownHostsFile": known}
        settings |= {"User": "ada", "BatchMode": "yes", "IdentityAgent": "none"}
        flags = [f"-o{name}={value}" for name, value in settings.items()]
        command = [program, "-F", os.devnull, "-i", self.key, *flags, *arguments]
        return self.execute(command, **options)

    def execute(self, command, *, input=b"", **variables):
        environment = os.environ | self.sim.environment() | variables
        return subprocess.run(
            command, env=environment, input=input, capture_output=True, timeout=60
        )

    def tunnel(self, program=None, *, instance=None, port=None):
        program = program or self.sim.environment()["TPUCTL_IAP_COMMAND"]
        target = f"{instance or self.attribute('hostname')} {port or self.port}"
        place = f"--zone {ZONE} --project sim-project"
        return f"{program} compute start-iap-tunnel {target} --listen-on-stdin {place}"


@pytest.fixture(scope="module")
def pod(tmp_path_factory):
    folder = tmp_path_factory.mktemp("ssh")
    sim = Simulator(hosts=ProcessHosts(folder / "hosts", memory_bytes=2**33))
    try:
        with Server(sim):
            yield Pod(sim, folder)
    finally:
        sim.close()


async def tls_front(url, pem):
    """gcloud's WebSocket client works only over TLS, which the simulator does not speak."""
    key = asyncssh.generate_private_key("ssh-ed25519")
    name = x509.Name.from_rfc4514_string("CN=localhost")
    dates = datetime(2020, 1, 1), datetime(2040, 1, 1)
    draft = x509.CertificateBuilder(name, name, key.pyca_key.public_key(), 1, *dates)
    certificate = draft.sign(key.pyca_key, None).public_bytes(serialization.Encoding.PEM)
    pem.write_bytes(key.export_private_key("pkcs8-pem") + certificate)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(pem)

    async def pump(reader, writer):
        with contextlib.suppress(OSError), contextlib.closing(writer):
            while data := await reader.read(65536):
                writer.write(data)

    async def join(reader, writer):
        answers, requests = await asyncio.open_connection("127.0.0.1", url.rpartition(":")[2])
        await asyncio.gather(pump(reader, requests), pump(answers, writer))

    return await asyncio.start_server(join, "127.0.0.1", 0, ssl=context)


async def started(link, command=SLEEP, **options):
    remote = await link.create_process(command, **options)
    return remote, psutil.Process(int(await remote.stdout.readline()))


def test_a_command_runs_in_the_users_home_with_the_hosts_shims(pod):
    result = pod.run(
        "cat; whoami; pwd; sudo reboot; echo $LC_A$B; exit 7",
        input="in\n",
        env={"LC_A": "a", "B": "b"},
    )

    assert (result.exit_status, result.stdout) == (7, f"in\nada\n{pod.home}\na\n")
    assert "this host is simulated" in result.stderr


def test_another_user_and_an_unpublished_host_key_are_refused(pod):
    with pytest.raises(asyncssh.PermissionDenied):
        pod.visit(None, user="bob")
    pod.sim.change_host_key("pod", publish=False)
    with pytest.raises(asyncssh.HostKeyNotVerifiable):
        pod.run("true")
    pod.sim.change_host_key("pod")

    assert pod.run("true").exit_status == 0


def test_logind_shows_a_session_for_as_long_as_it_is_connected(pod):
    note = pod.run('cat "$TPUCTL_ROOT/run/systemd/sessions/$XDG_SESSION_ID"').stdout

    assert {"USER=ada", "SERVICE=sshd", "REMOTE=1", "STATE=active"} <= set(note.splitlines())
    eventually(lambda: not any((pod.root / "run/systemd/sessions").iterdir()))


def test_a_login_shell_reads_the_profile_and_follows_the_window(pod):
    (pod.root / "etc/profile.d/greet.sh").write_text("GREETING=hello\n")

    async def type_in(link):
        shell = await link.create_process(term_type="xterm", term_size=(100, 30))
        shell.stdin.write("shopt -q login_shell && echo $GREETING-$TERM-$(stty size)\n")
        await shell.stdout.readuntil("hello-xterm-30 100")
        shell.change_terminal_size(90, 20)
        shell.stdin.write("stty size; exit 3\n")
        return await shell.wait()

    result = pod.visit(type_in)

    assert (result.exit_status, "20 90" in result.stdout) == (3, True)
    assert pod.run(None, input="echo $GREETING").stdout == "hello\n"
    assert pod.run("bash -lc 'command -v sudo'").stdout.endswith(f"{pod.root}/sbin/sudo\n")


def test_a_signal_reaches_the_process_group(pod):
    async def interrupt(link):
        remote, child = await started(link, "sleep 600 & echo $!; wait")
        remote.send_signal("STOP")  # OpenSSH ignores this one.
        remote.send_signal("TERM")
        return await remote.wait(), child

    result, child = pod.visit(interrupt)

    assert result.exit_signal[0] == "TERM"
    eventually(lambda: not is_alive(child))


def test_only_a_terminal_hangs_up_with_the_connection_and_all_ends_with_the_host(pod):
    async def drop(link):
        (_, piped), (_, attended) = await started(link), await started(link, term_type="xterm")
        link.abort()
        return piped, attended

    async def reboot(link):
        remote, _ = await started(link, term_type="xterm")
        await asyncio.to_thread(pod.sim.reboot, "pod")
        await link.wait_closed()
        return remote.returncode

    piped, attended = pod.visit(drop)
    eventually(lambda: not is_alive(attended))
    assert is_alive(piped)

    assert pod.visit(reboot) is None
    assert not is_alive(piped)
    assert pod.run("true").exit_status == 0


def test_a_connection_takes_ten_sessions(pod):
    async def crowd(link):
        for _ in range(10):
            await link.create_process("cat")
        await link.create_process("cat")

    with pytest.raises(asyncssh.ChannelOpenError):
        pod.visit(crowd)


def test_sftp_starts_at_home_and_writes_only_inside_the_host(pod, tmp_path):
    async def copy(link):
        async with link.start_sftp_client() as files:
            await files.makedirs(f"{pod.home}/a/b")
            await files.put(pod.folder / "key.pub", "a/b/c")
            await files.symlink(str(tmp_path), "out")
            for path in (f"{tmp_path}/c", "out/c"):
                with pytest.raises(asyncssh.SFTPPermissionDenied):
                    await files.open(path, "w")
            return await files.getcwd()

    assert pod.visit(copy) == str(pod.home)
    assert (pod.home / "a/b/c").read_text().startswith("ssh-ed25519")


def test_forwarding_goes_to_loopback_only(pod):
    async def forward(link):
        with pytest.raises(asyncssh.ChannelOpenError):
            await link.open_connection("elsewhere.invalid", 80)
        reader, _ = await link.open_connection(pod.address, pod.port)
        return await reader.readline()

    assert pod.visit(forward).startswith(b"SSH-2.0-")


def test_iap_refuses_as_google_does(pod):
    editor = pod.sim.add_user("editor@example.com", ["roles/editor"])

    def refusal(token=pod.sim.token, **target):
        result = pod.execute(shlex.split(pod.tunnel(**target)), CLOUDSDK_AUTH_ACCESS_TOKEN=token)
        return result.stderr.decode() * result.returncode

    assert "Handshake status 401" in refusal("wrong")
    assert "4033: 'not authorized'" in refusal(editor)
    assert "4047" in refusal(instance="pod")
    assert "4003" in refusal(port=pod.port + 1)


def test_a_host_boots_without_asyncssh(tmp_path):
    program = """
import pathlib, sys, types, tpuctl.sim.daemon.__main__
from tpuctl.sim.guest import Guest
hosts = tpuctl.sim.daemon.__main__.ProcessHosts(pathlib.Path(sys.argv[1]))
auth = types.SimpleNamespace(listening=print)
hosts.boot(Guest("host", "vm", 0, 0, {}, print, {}, ssh_auth=auth))
hosts.close()
sys.exit("asyncssh" in sys.modules)
"""
    result = subprocess.run([sys.executable, "-c", program, tmp_path], capture_output=True)

    assert (result.returncode, result.stdout.strip().isdigit()) == (0, True)


@pytest.mark.slow
@needs_openssh
def test_openssh_copies_both_ways_and_pipes_through_iap(pod, tmp_path):
    data = os.urandom(3_000_000)
    (tmp_path / "sent").write_bytes(data)

    up = pod.openssh("scp", tmp_path / "sent", f"{pod.address}:copy")
    down = pod.openssh("scp", f"{pod.address}:~/copy", tmp_path / "back")
    echo = pod.openssh("ssh", f"-oProxyCommand={pod.tunnel()}", "pod", "cat", input=data)

    assert [(result.returncode, result.stderr) for result in (up, down, echo)] == [(0, b"")] * 3
    assert (tmp_path / "back").read_bytes() == echo.stdout == data


@pytest.mark.slow
@needs_openssh
@needs_gcloud
def test_the_real_gcloud_tunnels_through_the_relay(pod, tmp_path):
    data = os.urandom(200_000)

    async def through_tls():
        async with await tls_front(pod.sim.base_url, tmp_path / "front.pem") as front:
            url = f"wss://127.0.0.1:{front.sockets[0].getsockname()[1]}"
            flags = f"--iap-tunnel-url-override={url} {ANY_CERTIFICATE}"
            ssh = ("ssh", f"-oProxyCommand={pod.tunnel('gcloud')} {flags}", "pod", "cat")
            return await asyncio.to_thread(pod.openssh, *ssh, input=data, HOME=str(tmp_path))

    result = asyncio.run(through_tls())

    assert result.stdout == data, result.stderr.decode()


@pytest.mark.slow
@needs_openssh
@needs_gcloud
@pytest.mark.skipif(sys.platform != "linux", reason="gcloud needs one port for all workers")
def test_gcloud_adds_its_key_and_reaches_every_worker(pod, tmp_path):
    (tmp_path / ".ssh").mkdir()
    gcloud = Gcloud(pod.sim.environment() | {"CLOUDSDK_CORE_ACCOUNT": pod.sim.user}, tmp_path)
    tpu_vm = ("compute", "tpus", "tpu-vm")
    flags = (f"--zone={ZONE}", "--worker=all", f"--ssh-key-file={pod.key}")

    gcloud(*tpu_vm, "scp", pod.folder / "key.pub", "eve@pod:", *flags, f"--scp-flag=-P{pod.port}")
    assert len(list(pod.folder.glob("hosts/*/home/eve/key.pub"))) == 2

    pod.sim.setup.set_project_metadata({"enable-oslogin": "TRUE"})
    try:
        names = gcloud(
            *tpu_vm, "ssh", "pod", *flags, f"--ssh-flag=-p {pod.port}", "--command=whoami"
        )
    finally:
        pod.sim.setup.set_project_metadata({})
    assert names.split() == ["you_example_com"] * 2
