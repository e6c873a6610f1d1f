"""docs/reference/roles.md, from the custom roles that `doctor --fix` creates."""

from collections.abc import Iterable
from itertools import groupby

from scripts.generate_docs.markdown import code, page, table
from tpuctl.cluster.doctor import permissions, service_account


def roles() -> str:
    return page(
        "Custom roles",
        "`tpuctl doctor --fix` grants these to "
        "[the hosts' service account](../guide/permissions.md#the-hosts-service-account).",
        f"## {service_account.ROLE_ID}",
        _table(permissions.HOSTS_ROLE),
        f"## {service_account.COMPUTE_ROLE_ID}",
        _table(permissions.COMPUTE_ROLE),
    )


def _table(names: Iterable[str]) -> str:
    by_resource = groupby(sorted(name.rsplit(".", 1) for name in names), lambda pair: pair[0])
    rows = [(code(resource), code(*(verb for _, verb in pairs))) for resource, pairs in by_resource]
    return table(("Resource", "Permissions"), rows)
