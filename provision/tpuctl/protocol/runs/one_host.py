"""The variables that make the TPU runtime treat one host of a pod as a whole slice.

Without them a program that starts on one host waits for the others, forever.
"""

# Every host of a pod has four chips. These generations count a slice in chips, the rest in cores.
_BY_CHIPS = ("v5litepod", "v6e")


def variables(size: str, framework: str | None = None) -> dict[str, str]:
    """`size` is the pod's, as Google's API spells it."""
    generation = size.rpartition("-")[0]
    found = {
        # The metadata server describes the pod, so libtpu, JAX and torch_xla must not ask it.
        "TPU_SKIP_MDS_QUERY": "1",
        "TPU_ACCELERATOR_TYPE": f"{generation}-{4 if generation in _BY_CHIPS else 8}",
        "TPU_HOST_BOUNDS": "1,1,1",
        "TPU_CHIPS_PER_HOST_BOUNDS": "2,2,1",
        "TPU_WORKER_ID": "0",
        "TPU_WORKER_HOSTNAMES": "localhost",
    }
    if framework == "torch":
        # torch_xla.launch starts a process for each chip, and sets the rest for each.
        return found
    return found | {
        "TPU_PROCESS_BOUNDS": "1,1,1",
        "TPU_CHIPS_PER_PROCESS_BOUNDS": "2,2,1",
        "TPU_VISIBLE_CHIPS": "0,1,2,3",
    }
