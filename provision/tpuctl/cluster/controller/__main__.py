"""The program on the controller VM: the supervisor, for as long as the VM lives."""

import logging
import sys
import time
from pathlib import Path

from tpuctl.cluster.controller.supervisor import Supervisor
from tpuctl.config.settings import Settings
from tpuctl.events import Event
from tpuctl.protocol.bucket.codec import decode
from tpuctl.protocol.hosts import HostConfig
from tpuctl.session import Session


def main(config_file: Path, alive_file: Path) -> None:
    logging.basicConfig(level=logging.INFO, format="%(asctime)s %(message)s")
    config = decode(HostConfig, config_file.read_bytes(), str(config_file))
    session = Session.open(Settings(), time, config.project)
    supervisor = Supervisor(session, config.location, config.cluster_id, _log, vm=config.resource)
    while True:
        pause = supervisor.step()
        if supervisor.has_read_record:
            alive_file.touch()
        time.sleep(pause)


def _log(event: Event) -> None:
    logging.info("%s", event.message)


if __name__ == "__main__":
    main(Path(sys.argv[1]), Path(sys.argv[2]))
