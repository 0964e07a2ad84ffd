"""How many days are built at once. Each holds its rows in memory, so large days go fewer at a time."""

import threading
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from pathlib import Path

from gpuhour.ledger.plan import Plan
from gpuhour.store.manifest import File

MOST_AT_ONCE = 4
_READINGS_IN_A_PLACE = 15_000_000  # a day of about 50,000 GPUs, which takes under 1 GB
_PLACES, _ENTERING = threading.Semaphore(MOST_AT_ONCE), threading.Lock()


@contextmanager
def room_for(plan: Plan, paths: Mapping[File, Path]) -> Iterator[None]:
    import pyarrow.parquet as pq

    readings = sum(pq.read_metadata(paths[file]).num_rows for file in plan.usage)
    with ExitStack() as held:
        with _ENTERING:  # or two days might each hold a part of what the other waits for
            for _ in range(min(MOST_AT_ONCE, 1 + readings // _READINGS_IN_A_PLACE)):
                held.enter_context(_PLACES)
        yield
