"""How often the bucket is asked, in seconds.

A bucket starts out with about 1,000 writes and 5,000 reads a second, so larger slices go slower.
"""

LOG_BATCH_SECONDS = 10.0
"""Between a host's uploads of output that nobody follows."""
WATCH_TTL_SECONDS = 45.0
WATCH_RENEWAL_SECONDS = 20.0
"""A reader renews its mark this often, and each renewal holds for WATCH_TTL_SECONDS."""


def idle_host(hosts: int) -> float:
    return max(0.1, hosts / 200)


def busy_host(hosts: int, waited: float) -> float:
    """Within an attempt. The longer nothing has happened, the less a late look adds to it."""
    return max(min(waited / 10, 1.0), 0.02, hosts / 400)


def live_logs(worker: int, hosts: int) -> float:
    return max(1.0, hosts / 100) if worker else 0.5


def reader(waited: float) -> float:
    return min(max(waited / 5, 0.05), 0.6)


def log_listing(pages: int) -> float:
    """Until the logs are listed again, after a look that took so many pages."""
    return min(0.3 * pages, 5.0) if pages > 2 else 0.0


def save_request(hosts: int) -> float:
    """Outside an attempt. A plain `down` waits for this look."""
    return max(0.4, hosts / 100)
