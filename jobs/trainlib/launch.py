"""The entry point of every job: imports the frameworks in the right order, and exits cleanly."""

import argparse
import importlib
import os
import sys
import traceback
import warnings
from pathlib import Path
from typing import NoReturn

from trainlib.errors import JobError
from trainlib.flags import Options
from trainlib.host import Host
from trainlib.native_logs import suppressed
from trainlib.scratch import scratch_folder


def main(args: argparse.Namespace, module: str, config: object = None) -> NoReturn:
    """Call the module's `train(run, config or args)`, and exit with the code that it returns.

    The module is given by name, because it may import Keras only after this has set it up.
    """
    code = 1
    try:
        with scratch_folder() as scratch:
            host = Host.from_environment(os.environ)
            code = _run(module, config or args, host, Options.from_flags(args), Path(scratch))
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


def _run(module: str, config: object, host: Host, options: Options, scratch: Path) -> int:
    if host.simulated:
        host.log("Simulation: using a short training schedule.")
    _configure()
    from trainlib.distributed import ProcessGroup

    group = ProcessGroup(host)
    host.log(
        f"Running on {_counted(group.processes, 'host')} "
        f"with {_counted(group.devices, f'{group.platform.upper()} device')}."
    )
    _import_tensorflow()
    from trainlib.run import Run

    code: int = importlib.import_module(module).train(Run(host, group, options, scratch), config)
    group.shutdown()
    return code


def _configure() -> None:
    os.environ["KERAS_BACKEND"] = "jax"
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "2")
    # Otherwise the storage client reads the bucket's metadata, which hosts may not do.
    os.environ.setdefault("DISABLE_GCS_PYTHON_CLIENT_OTEL_BUCKET_METADATA", "true")
    # Google's clients warn that Python 3.10 is old. The TPU image chooses it, not the user.
    warnings.filterwarnings("ignore", category=FutureWarning, module=r"google\.")


def _import_tensorflow() -> None:
    """Load TensorFlow for tf.data alone, after JAX has opened the TPU: only one library can."""
    # Google's TensorFlow images set these so that TensorFlow loads libtpu on import.
    os.environ.pop("TF_PLUGGABLE_DEVICE_LIBRARY_PATH", None)
    os.environ.pop("NEXT_PLUGGABLE_DEVICE_USE_C_API", None)
    os.environ["TPU_LOAD_LIBRARY"] = "0"
    os.environ.setdefault("TF_ENABLE_ONEDNN_OPTS", "0")
    with suppressed(sys.stderr):
        import tensorflow as tf

        tf.config.set_visible_devices(tf.config.list_physical_devices("CPU"))


def _counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"
