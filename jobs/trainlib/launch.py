"""Runs a job as a process: sets the libraries up in the right order, and exits without hanging."""

import os
import sys
import traceback
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, NoReturn

from trainlib.errors import JobError
from trainlib.host import Host
from trainlib.job import Classifier
from trainlib.quiet import muted
from trainlib.scratch import scratch_folder

if TYPE_CHECKING:
    from trainlib.team import Team

Train = Callable[[Host, "Team", Path], int]


def main(job: Classifier) -> NoReturn:
    def train(host: Host, team: "Team", scratch: Path) -> int:
        from trainlib import classify

        return classify.train(job, host, team, scratch)

    run(train)


def run(train: Train) -> NoReturn:
    """`train` gets a scratch folder, may import Keras and TensorFlow, and returns the exit code."""
    code = 1
    try:
        with scratch_folder() as scratch:
            code = _run(train, Host.from_environment(os.environ), Path(scratch))
    except JobError as error:
        code = error.exit_code
        print(f"Error: {error}", file=sys.stderr)
    except BaseException:
        traceback.print_exc()
    finally:
        sys.stdout.flush()
        sys.stderr.flush()
        # An ordinary exit would wait, in JAX's exit hook, for hosts that are waiting for this one.
        os._exit(code)


def _run(train: Train, host: Host, scratch: Path) -> int:
    if host.rehearsal:
        host.say("Simulation: a short schedule on CPU, with a sample of the data and no downloads.")
    _configure(host)
    from trainlib.team import Team

    team = Team(host)
    host.say(
        f"Running on {_counted(team.processes, 'host')} "
        f"with {_counted(team.devices, f'{team.platform.upper()} device')}."
    )
    _import_tensorflow()
    code = train(host, team, scratch)
    team.leave()
    return code


def _configure(host: Host) -> None:
    os.environ["KERAS_BACKEND"] = "jax"
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "2")
    # Otherwise the storage client reads the bucket's metadata, which hosts have no right to.
    os.environ.setdefault("DISABLE_GCS_PYTHON_CLIENT_OTEL_BUCKET_METADATA", "true")
    # Google's clients warn that Python 3.10 is old. The TPU image chooses it, not the user.
    warnings.filterwarnings("ignore", category=FutureWarning, module=r"google\.")
    if host.rehearsal:
        os.environ["JAX_PLATFORMS"] = "cpu"


def _import_tensorflow() -> None:
    """Load TensorFlow for tf.data alone, once JAX holds the chips: only one library can."""
    # Google's TensorFlow images set these so that TensorFlow loads libtpu on import.
    os.environ.pop("TF_PLUGGABLE_DEVICE_LIBRARY_PATH", None)
    os.environ.pop("NEXT_PLUGGABLE_DEVICE_USE_C_API", None)
    os.environ["TPU_LOAD_LIBRARY"] = "0"
    os.environ.setdefault("TF_ENABLE_ONEDNN_OPTS", "0")
    with muted(sys.stderr):
        import tensorflow as tf

        tf.config.set_visible_devices(tf.config.list_physical_devices("CPU"))


def _counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"
