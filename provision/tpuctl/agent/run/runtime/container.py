"""Runs a job in a container of its image, with the host's devices, network and processes.

Docker starts the container with an idle process. `setup` and `run` join it through `enter.py`.
"""

import contextlib
import hashlib
import json
import os
import pkgutil
import platform
import re
import shlex
import shutil
import subprocess
import sys
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from tpuctl.agent.host.disk import compilation_caches, is_short_of_room, tpu_logs
from tpuctl.agent.run import skypilot
from tpuctl.agent.run.context import AttemptContext, PreparationFailed
from tpuctl.agent.run.debugging import run_environment
from tpuctl.agent.run.environment import job_environment
from tpuctl.agent.run.process import shell
from tpuctl.agent.run.process.command import Command
from tpuctl.agent.run.runtime import docker_cli as docker
from tpuctl.agent.run.runtime import enter, images
from tpuctl.agent.run.runtime.base import Runtime
from tpuctl.agent.run.runtime.rootfs import RootFs
from tpuctl.agent.run.saving.container_files import ContainerFiles
from tpuctl.agent.run.workspace import Workspace
from tpuctl.protocol.packages import for_uv
from tpuctl.protocol.runs.images import Image
from tpuctl.protocol.secrets.code_tokens import fill_placeholders

_TOOLS = Path("/opt/tpuctl/container")
_SHARED = ("/dev", "/proc", "/sys", "/run/tpuctl/hooks", "/mnt/disks")
# Not --privileged, which would apply only to the idle process. The job has its user's full rights.
_OPTIONS = (
    *("--network=host", "--pid=host", "--ipc=host", "--cgroupns=host", "--no-healthcheck"),
    *("--security-opt=systempaths=unconfined", "--security-opt=apparmor=unconfined"),
    *("--log-driver=none", "--workdir=/"),
)
_PATH = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"
_ARCHITECTURES = {"x86_64": "amd64", "aarch64": "arm64"}
_INTERACTIVE = re.compile(r"(\S*/)?((ba|da|z)?sh|python[\d.]*)")

# What jobs written for a host, or for SkyPilot, expect and most images lack.
_PRELUDE = """
[ "$EUID" != 0 ] || type sudo &>/dev/null ||
    sudo() { while [[ $1 = -[EHn] ]]; do shift; done; env "$@"; };
type bash &>/dev/null || bash() ( exec -a bash HOST_BASH "$@" );
"""
_CONDA = '! type conda &>/dev/null || eval "$(conda shell.bash hook)"; '


class ContainerRuntime(Runtime):
    def __init__(self, context: AttemptContext, image: Image) -> None:
        super().__init__(context)
        self._image, self._machine = image, context.space.machine
        self._local = images.LocalImages(self._machine)
        self._open = contextlib.ExitStack()

    def fetch(self) -> None:
        space, machine = self.space, self._machine
        space.clear()
        docker.start_engine(self.context)
        docker.clean_up(machine)
        self._base = images.fetch(self.context, self._image, self._local)
        about = docker.inspect(machine, "image", self._base)
        ours, theirs = _ARCHITECTURES.get(platform.machine()), about["Architecture"]
        if theirs != ours:
            remedy = f"Build it with `--platform linux/{ours}`"
            raise PreparationFailed(1, f"the image is for {theirs}, not {ours}. {remedy}")
        self._config = about["Config"] or {}
        self._entrypoint = self._config.get("Entrypoint") or []
        self._envs = dict(each.partition("=")[::2] for each in self._config.get("Env") or ())
        # These could move the job to the CPU, which only its own `envs` may do.
        for name in ("JAX_PLATFORMS", "PJRT_DEVICE"):
            self._envs.pop(name, None)
        self.setup_cache.key += about["Id"]
        if is_short_of_room(machine.home):
            self._local.prune()

    def prepare(self) -> None:
        space, cache = self.space, self.setup_cache
        self._with_setup = f"tpuctl/setup:{hashlib.sha256(cache.key.encode()).hexdigest()[:24]}"
        if space.setup and not self._local.use(self._with_setup):
            cache.forget()
        self._local.prune()
        if space.request.mounts:
            self.prepare_mounts()
        self._host_bash = _copy_bash()
        cached = bool(space.setup) and cache.reuse()
        self._identify(self._with_setup if cached else self._base)
        self._remove_image_volumes()
        self._workdir = self._root.resolve(Path(self._config.get("WorkingDir") or "/"))
        wrapper, wrapper_words = self._root.wrapper(self._entrypoint, self._workdir)
        # SkyPilot never runs an ENTRYPOINT.
        self._wrapper = [] if space.request.skypilot else wrapper
        self._words = self._job_words(wrapper_words)
        self._folder = self._choose_folder()
        # Already now, for a setup that hangs.
        self._publish_environment("")
        if space.setup and not cached:
            self._set_up()
        self._link_code(*self._words)
        self._hand_over_files()

    def command(self, coordinator: str, before_signal: Callable[[], None]) -> Command:
        space, (source, *arguments) = self.space, self._words
        source = skypilot.prelude(space.request, source, is_setup=False) + source
        wrapper = self._wrapper if space.request.command else ()
        self._hand_over_files()
        words = self._enter(self._mount_commands(), wrapper, source, space.request.name, *arguments)
        return self.context.command(
            words, self._publish_environment(coordinator), before_signal=before_signal
        )

    def close(self) -> None:
        self._open.close()
        docker.clean_up(self._machine)

    def _job_words(self, wrapper_words: int) -> list[str]:
        """Shell source, and its arguments. With no command, they go where `docker run`'s would."""
        request = self.space.request
        if request.command:
            if self._entrypoint and not self._wrapper:
                replaced = shlex.join(self._entrypoint)[:200]
                self.context.say(f"the job's command replaces the image's ENTRYPOINT, {replaced}")
            return [request.command, *request.arguments]
        words = [*self._entrypoint, *(request.arguments or self._config.get("Cmd") or ())]
        interactive = _INTERACTIVE.fullmatch(" ".join(words[wrapper_words:]))
        if not words or words[0].startswith("-") or interactive:
            has = "ENTRYPOINT to take the arguments" if request.arguments else "job of its own"
            raise PreparationFailed(1, f"the image has no {has}. Give a command after --")
        return ['"$@"', *words]

    def _identify(self, image: str) -> None:
        """Start the container. Its user's home is known only then, and may need mounts too."""
        self._home = self._machine.home
        plain = self._volumes()
        self._start(image, plain)
        if (volumes := self._volumes()) != plain:
            self._start(image, volumes)

    def _volumes(self) -> dict[Path, Path]:
        """The host's path for each of the container's. `~` means both homes."""
        space, home = self.space, self._machine.home
        own = [path for path in space.placed if not path.is_relative_to(space.folder)]
        shared = [
            _TOOLS,
            space.folder,
            home / "work",
            tpu_logs(space.machine),
            compilation_caches(space.machine),
            *own,
            *map(Path, _SHARED),
        ]
        shared += [Path("/lib/libtpu.so")] * (space.request.framework == "tensorflow")
        volumes = {path: path for path in shared if path.exists()}
        return volumes | {
            self._home / p.relative_to(home): p for p in own if p.is_relative_to(home)
        }

    def _start(self, image: str, volumes: dict[Path, Path]) -> None:
        machine = self._machine
        self.close()
        # Buckets are mounted later, and must appear in the container too.
        options = [
            f'--mount=type=bind,"src={source}","dst={target}",bind-propagation=rslave'
            for target, source in volumes.items()
        ]
        program, *words = self._host_bash
        options += ["--env=LD_PRELOAD=", "--entrypoint", program, image, *words]
        docker.note_container(machine, 0)
        idle = ("-c", "read -r")
        docker.call(machine, "run", "-di", "--name", docker.CONTAINER, *_OPTIONS, *options, *idle)
        process = self._idle_process()
        # Held open, so that the job keeps its files even if something ends the idle process.
        self._root = RootFs(self._hold(process / "root"), self._envs.get("PATH", _PATH))
        self._namespace = self._hold(process / "ns/mnt")
        status = dict(re.findall(r"(\w+):\s*(.*)", (process / "status").read_text()))
        self._uid, gid = int(status["Uid"].split()[0]), int(status["Gid"].split()[0])
        self._groups = [gid, *map(int, status["Groups"].split())]
        docker.note_container(machine, self._uid)
        self._mount_owner = self._uid or None
        home = re.search(rb"(?:^|\0)HOME=(/[^\0]*)", (process / "environ").read_bytes())
        self._home = Path(os.fsdecode(home[1]) if home else "/")
        if not (
            layer := re.search(r" / / .*upperdir=([^,]+)", (process / "mountinfo").read_text())
        ):
            raise PreparationFailed(1, "Docker must use its default storage driver, overlay2")
        self._layer = Path(layer[1])

    def _remove_image_volumes(self) -> None:
        """What a job wrote in a VOLUME of its image would be neither cached nor saved."""
        for each in docker.inspect(self._machine, "container", docker.CONTAINER)["Mounts"]:
            path = each["Destination"]
            hides_files = each["Type"] == "volume" and path != "/tmp"
            if hides_files and subprocess.call(self._joining({"unmount": path})):
                problem = f"files in {path} could not be saved, since that is a VOLUME"
                raise PreparationFailed(1, f"{problem} with a mount inside. Remove one of the two")

    def _idle_process(self) -> Path:
        """Its folder in /proc. Docker returns just before it has become the idle program."""
        for _ in range(600):
            state = docker.inspect(self._machine, "container", docker.CONTAINER).get("State", {})
            if not state.get("Pid"):
                break
            with contextlib.suppress(OSError):
                process = Path(f"/proc/{state['Pid']}")
                if bytes(_TOOLS) in (process / "cmdline").read_bytes():
                    return process
            time.sleep(0.05)
        raise PreparationFailed(1, f"the container did not start (code {state.get('ExitCode')})")

    def _hold(self, path: Path) -> Path:
        descriptor = os.open(path, os.O_RDONLY)
        self._open.callback(os.close, descriptor)
        return Path(f"/proc/{os.getpid()}/fd/{descriptor}")

    def _choose_folder(self) -> Path:
        """The image's WORKDIR, unless the job names files that were uploaded, and only those."""
        space, request = self.space, self.space.request
        root, workdir = self._root, self._workdir
        names = _paths_in(request.command, request.setup, *request.arguments)
        uploaded = {name for name in names if os.path.lexists(space.code / name)}
        # In /, words such as `run` and `data` would be taken for the names of files.
        there = (name for name in names - uploaded if "." in name or workdir.name)
        needs_image = any(root.has(workdir / name) for name in there)
        by_default = workdir.name and not (uploaded or request.skypilot)
        folder = workdir if needs_image or by_default or not request.command else space.code
        root.on_host(workdir).mkdir(parents=True, exist_ok=True)
        self.files = ContainerFiles(self._layer, root.top, folder, root.resolve(self._home))
        return folder

    def _link_code(self, *words: str) -> list[Path]:
        """Show the uploaded files in the image's WORKDIR too, and return the links.

        Those that `words` name replace the image's, which may be an older version.
        """
        space, home, root = self.space, self._machine.home, self._root
        wanted = {self._folder / path.name: path for path in space.code.iterdir()}
        shared = [home / "work", *map(Path, _SHARED)]
        for name in _paths_in(*words) if self._folder != space.code else ():
            if root.give_way(self._folder / name, space.code / name, shared):
                wanted[self._folder / name] = space.code / name
        wanted[self._home / "work"] = home / "work"
        if space.request.skypilot:
            wanted |= {each / "sky_workdir": space.code for each in (home, self._home)}
        if not root.which("python") and (python := root.which("python3")):
            wanted[Path("/usr/local/bin/python")] = Path(python)
        made = []
        for link, target in wanted.items():
            with contextlib.suppress(OSError):
                (path := root.on_host(link)).parent.mkdir(parents=True, exist_ok=True)
                path.symlink_to(target)
                made.append(path)
        return made

    def _set_up(self) -> None:
        context, space = self.context, self.space

        def run(mount: str, setup: str) -> None:
            self._hand_over_files()
            words = self._enter(mount, self._wrapper, setup, "setup")
            variables = self._environment("", self._machine.index_login())
            context.run_step("the job's setup", words, variables, quiet=0.0)

        links = self._link_code(space.setup)
        with self.setup_cache.recording():
            self._run_setup(space.setup, run)
        for link in filter(Path.is_symlink, links):
            link.unlink()
        if self.setup_cache.is_valid:
            images.commit(context, self._layer, self._with_setup)

    def _enter(self, mount: str, wrapper: Sequence[str], source: str, *arguments: str) -> list[str]:
        """The command line that runs `mount` on the host, and then `source` in the container."""
        machine, secrets = self._machine, self.context.secrets
        prelude = " ".join(_PRELUDE.replace("HOST_BASH", " ".join(self._host_bash)).split())
        source = f"{prelude} {_CONDA * ('conda activate' in source)}{source}"
        _, *words = shell.command(*(fill_placeholders(w, secrets) for w in (source, *arguments)))
        bash = [own] if (own := self._root.which("bash")) else self._host_bash
        program, folder, words = bash[0], self._folder, ["bash", *bash[1:], *words]
        if wrapper:
            # It expects the WORKDIR, and may move. The agent knows a shell by its name.
            back = (*bash, "-c", 'cd "$0" && exec -a bash "$@"', str(folder), program)
            program, folder = wrapper[0], self._workdir
            words = [*wrapper, *back, *words[1:]]
        how = {
            "before": machine.as_user(["bash", "-pc", mount]) if mount else [],
            "path": machine.environment.get("PATH", _PATH),
            "folder": str(folder),
            "uid": self._uid,
            "groups": self._groups,
            "program": program,
        }
        return [*self._joining(how), *words]

    def _joining(self, how: Mapping[str, object]) -> list[str]:
        script = (pkgutil.get_data(__name__, "enter.py") or b"").decode()
        return [sys.executable, "-ISc", script, json.dumps(how), str(self._namespace)]

    def _environment(self, coordinator: str, login: dict[str, str]) -> dict[str, str]:
        """The image's ENV overrides the framework's defaults, and the job's `envs` override it."""
        space = self.space
        own = {"PATH": _PATH, "HOME": str(self._home), **login, **self._envs, **space.request.envs}
        inside = Workspace(space.machine, space.me, replace(space.request, envs=own), space.attempt)
        variables = skypilot.variables(space) | job_environment(inside, coordinator)
        for name in {"VIRTUAL_ENV", "USER", "LOGNAME", "TF_USE_LEGACY_KERAS"} - own.keys():
            variables.pop(name, None)
        variables = for_uv(variables | self.context.secrets)
        return {enter.HIDDEN * name.startswith("LD_") + name: v for name, v in variables.items()}

    def _publish_environment(self, coordinator: str) -> dict[str, str]:
        found = self._environment(coordinator, {})
        words = self._enter("", self._wrapper, '"$@"', "tpuctl")
        run_environment.publish(self.context, words, found, self._namespace)
        return found

    def _hand_over_files(self) -> None:
        """git, among others, refuses a folder that belongs to another user."""
        chown = ["chown", "-R", f"{self._uid}:{self._groups[0]}", str(self.space.folder)]
        subprocess.run(chown, env=self._machine.environment, check=True)


def _paths_in(*words: str) -> set[str]:
    """The relative paths that a command may mean, as files or as Python modules."""
    names = set(re.findall(r"(?<![\w./$-])(?:\./)?(\w[\w./-]{0,200})", " ".join(words)))
    names = {name for name in names if ".." not in name}
    return names | {p for n in names for p in (n.split(".")[0], f"{n.replace('.', '/')}.py")}


def _copy_bash() -> Sequence[str]:
    """The command that runs a copy of the host's bash in any image, even one with no C library."""
    listed = subprocess.run(["ldd", "/bin/bash"], capture_output=True, text=True, check=True).stdout
    files = [*re.findall(r"(/\S+) \(0x", listed), "/bin/bash"]
    _TOOLS.mkdir(parents=True, exist_ok=True)
    for file in files:
        shutil.copy(file, _TOOLS)
    loader = next(Path(file).name for file in files if "/ld-" in file)
    return [str(_TOOLS / loader), "--library-path", str(_TOOLS), str(_TOOLS / "bash")]
