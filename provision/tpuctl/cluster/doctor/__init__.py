"""Whether a project is fit for a cluster: the checks of `doctor` and `up`, and the repairs."""

from tpuctl.cluster.doctor.account import hosts_account
from tpuctl.cluster.doctor.before_up import preflight
from tpuctl.cluster.doctor.network_names import resolve_network

__all__ = ["hosts_account", "preflight", "resolve_network"]
