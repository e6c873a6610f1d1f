"""Takes more random walks than the tests do.

PYTHONPATH=tests scripts/loopback-only .venv/bin/python -m support.sweeps pool 1000 [FIRST_SEED]
"""

import gc
import logging
import sys

from support.sweeps.adoption import AdoptionWalk
from support.sweeps.pool_walk import PoolWalk
from support.sweeps.walk import OneSliceWalk, walk

KINDS = {"one-slice": OneSliceWalk, "pool": PoolWalk, "adoption": AdoptionWalk}

logging.disable(logging.WARNING)
gc.set_threshold(50_000)
kind, total, seed = KINDS[sys.argv[1]], int(sys.argv[2]), int((sys.argv[3:] or [1000])[0])
done = 0
while done < total:
    done += walk(kind, min(100, total - done), seed)
    print(f"seed {seed} passed; {done} walks so far", flush=True)
    seed += 1
