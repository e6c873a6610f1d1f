"""Whether a project is ready for a cluster: the checks of `doctor` and `up`, and `--fix`."""

from tpuctl.cluster.doctor.account import hosts_account
from tpuctl.cluster.doctor.network_names import resolve_network
from tpuctl.cluster.doctor.preflight import hosts_lack_delete, preflight

__all__ = ["hosts_account", "hosts_lack_delete", "preflight", "resolve_network"]
