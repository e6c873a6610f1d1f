"""ProcessGroup: connects the hosts of a run as one JAX program, and moves arrays between them."""

import inspect
import logging
import signal
import sys
from typing import Any

import jax
import numpy as np
from jax.experimental import multihost_utils
from jax.sharding import Mesh, NamedSharding, PartitionSpec
from numpy.typing import NDArray

from trainlib.errors import JobError
from trainlib.host import Host
from trainlib.native_logs import suppressed

# Generous, as the agent notices a dead host long before JAX would, and a slow one is not dead.
_TIMEOUTS = (
    ("initialization_timeout", 900),
    ("heartbeat_timeout_seconds", 600),
    ("shutdown_timeout_seconds", 600),
)


class ProcessGroup:
    """Every host must call `all_gather`, `broadcast` and `shutdown` at the same point."""

    def __init__(self, host: Host) -> None:
        self._host = host
        if host.workers > 1:
            _connect(host)
        devices = _devices(host)
        self.devices = len(devices)
        self.local_devices: int = jax.local_device_count()
        self.platform: str = devices[0].platform
        # On a TPU these follow the wiring of the chips, not the workers' numbers.
        self.process: int = jax.process_index()
        self.processes: int = jax.process_count()
        mesh = Mesh(np.array(devices), ("batch",))
        self.replicated = NamedSharding(mesh, PartitionSpec())
        self.batch_sharding = NamedSharding(mesh, PartitionSpec("batch"))
        self._replicated_copy = jax.jit(lambda array: array, out_shardings=self.replicated)
        # On CPU the first collective opens the connections, prints a line for each, and gives up
        # on a peer after 30 s. Now, right after the devices were exchanged, no host is behind.
        with suppressed(sys.stdout):
            self.barrier()

    def replicate(self, array: NDArray[Any]) -> Any:
        """Put this host's copy on its own devices. All hosts must hold the same values."""
        return jax.make_array_from_callback(array.shape, self.replicated, lambda _: array)

    def shard_batch(self, share: NDArray[Any]) -> Any:
        """Join each host's share of a batch into one array that is spread over all devices."""
        return jax.make_array_from_process_local_data(self.batch_sharding, share)

    def to_numpy(self, array: Any) -> NDArray[Any]:
        """Read a replicated array from this host's memory, without involving the others."""
        return np.array(array.addressable_data(0))

    def broadcast(self, arrays: list[NDArray[Any]]) -> list[NDArray[Any]]:
        """Return worker 0's arrays. The others pass arrays of the same shapes and types."""
        with suppressed(sys.stdout):
            received = multihost_utils.broadcast_one_to_all(arrays, is_source=self._host.is_leader)
        return [np.asarray(new, old.dtype) for new, old in zip(received, arrays, strict=True)]

    def all_gather(self, value: bytes) -> list[bytes]:
        """Return every host's value, in the order of the workers. All must be of one length."""
        own = np.array([[self._host.worker, *value]] * self.local_devices, np.int32)
        rows = self.to_numpy(self._replicated_copy(self.shard_batch(own))).tolist()
        by_worker = {worker: bytes(values) for worker, *values in rows}
        return [by_worker[worker] for worker in range(self._host.workers)]

    def barrier(self) -> None:
        self.all_gather(b"")

    def shutdown(self) -> None:
        """Return once all hosts are done, since the first to exit may get the others killed."""
        self.barrier()
        if self._host.workers > 1:
            jax.distributed.shutdown()


def _connect(host: Host) -> None:
    # JAX 0.6 lets only the first be set.
    accepted = inspect.signature(jax.distributed.initialize).parameters
    settings: dict[str, Any] = {name: value for name, value in _TIMEOUTS if name in accepted}
    if host.coordinator.startswith("127."):
        settings["coordinator_bind_address"] = host.coordinator
        _keep_collectives_on_loopback()
        # It warns of any proxy variable, and even of no_proxy.
        logging.getLogger("jax._src.distributed").setLevel(logging.ERROR)
    # JAX's own detection fails on the metadata of a slice made by Compute Engine.
    jax.distributed.initialize(
        host.coordinator,
        host.workers,
        host.worker,
        cluster_detection_method="deactivate",
        **settings,
    )
    # JAX has just claimed SIGTERM for a protocol that we do not use, and would swallow it.
    signal.signal(signal.SIGTERM, signal.SIG_DFL)


def _keep_collectives_on_loopback() -> None:
    """Gloo listens wherever the host's name resolves to, and JAX has no public setting for it."""
    from jax._src import distributed, xla_bridge
    from jax._src.lib import _jax

    def cpu_client() -> Any:
        client = distributed.global_state.client
        gloo = _jax.make_gloo_tcp_collectives(distributed_client=client, hostname="127.0.0.1")
        return xla_bridge.make_cpu_client(collectives=gloo)

    xla_bridge.register_backend_factory("cpu", cpu_client, priority=0, fail_quietly=False)


def _devices(host: Host) -> list[Any]:
    try:
        devices: list[Any] = jax.devices()
    except RuntimeError as error:
        if host.needs_tpu:
            raise _no_tpu(host, f"JAX could not start: {error}") from error
        raise
    if host.needs_tpu and devices[0].platform != "tpu":
        raise _no_tpu(host, f"JAX found only {devices[0].platform.upper()} devices.")
    if jax.process_count() != host.workers:
        raise JobError(
            f"The run has {host.workers} hosts, but JAX found {jax.process_count()}. "
            "Check that no TPU_* variable in the job's environment overrides the slice's shape."
        )
    return devices


def _no_tpu(host: Host, finding: str) -> JobError:
    return JobError(
        f"Worker {host.worker} of this {host.size} shows no TPU devices. {finding}\n"
        "Training on its CPU would bill for an idle TPU. Check that JAX_PLATFORMS is not set, "
        "that no other process is using the TPU, and that the runtime version matches this TPU."
    )
