"""The program on the controller VM. It follows the cluster's record through Google's clients."""

import logging
import sys
import time
from pathlib import Path

from tpuctl.cluster.session import Session
from tpuctl.errors import TpuctlError
from tpuctl.protocol import paths
from tpuctl.protocol.cluster import ClusterRecord
from tpuctl.protocol.codec import decode
from tpuctl.protocol.hosts import HostConfig
from tpuctl.protocol.store import load
from tpuctl.settings import Settings

POLL_SECONDS = 5.0


def main(config_file: Path, alive_file: Path) -> None:
    config = decode(HostConfig, config_file.read_bytes(), str(config_file))
    store = Session.open(Settings(), time, config.project).store(config.location)
    while True:
        try:
            load(store, ClusterRecord, paths.CLUSTER)
            alive_file.touch()
        except TpuctlError as error:
            logging.warning("%s", error)
        time.sleep(POLL_SECONDS)


if __name__ == "__main__":
    main(Path(sys.argv[1]), Path(sys.argv[2]))
