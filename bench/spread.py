"""The ledger on a Dask cluster of two workers, beside the same on the client alone.

The workers share this machine's cores, so it shows the client's memory and Dask's overhead, not a speed-up.
"""

import argparse
import os
import shutil
import tempfile
from pathlib import Path

from bench import fleet
from bench.measure import measure
from tests.lab.dask_cluster import DaskCluster


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--gpus", type=int, default=10_000)
    parser.add_argument("--pods", type=int, default=1_000_000)
    asked = parser.parse_args()
    source, outputs = fleet.prepared(asked.gpus, asked.pods), []
    with tempfile.TemporaryDirectory(dir=source.parent) as scratch:
        folder, ignore = Path(scratch).absolute(), shutil.ignore_patterns("cache")
        data = shutil.copytree(source, folder / "data", ignore=ignore, copy_function=os.link)
        report = ("-m", "gpuhour", "report", "--data", str(data), "--by", "team,day", "--format", "csv")
        cluster = DaskCluster(folder, {})
        try:
            cluster.connect()
            os.environ.update(cluster.tls)
            print(f"Simulated: {asked.gpus:,} GPUs and {asked.pods:,} pods a month. Single runs.")
            for name, flags in (
                ("Baseline: 30 days, alone", ()),
                ("30 days on Dask", ("--scheduler", cluster.address)),
                ("7 days on Dask", ("--scheduler", cluster.address, "--window", "7d")),
            ):
                shutil.rmtree(data / "cache", ignore_errors=True)
                seconds, peak, output = measure(*report, *flags)
                outputs.append(output)
                print(f"  {name:<26}{seconds:7.1f} s, and {peak:.2f} GB on the client")
        finally:
            cluster.stop()
    assert outputs[0] == outputs[1]


if __name__ == "__main__":
    main()
