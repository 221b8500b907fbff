"""Run the group level on Dask workers that SLURM starts, and release them at the end.

python dask_group.py --workers 20 BIDS_DIR OUTPUT_DIR group --n-permutations 1000
"""

import argparse
import sys
from pathlib import Path

import dask
from dask_jobqueue import SLURMCluster
from distributed import Security

from bids_painpredict.cli.main import main

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("--workers", type=int, default=10, help="jobs of one CPU each")
    parser.add_argument("--memory", default="4GB", help="per worker")
    parser.add_argument("--walltime", default="02:00:00", help="per worker")
    parser.add_argument("--interface", help="the network that joins the nodes, such as ib0")
    options, arguments = parser.parse_known_args()
    # Dask runs whatever code reaches its ports, so only the holders of these keys may connect.
    keys = Security.temporary()
    dask.config.set(
        {
            "distributed.comm.require-encryption": True,
            "distributed.comm.tls.ca-file": keys.tls_ca_file,
            "distributed.comm.tls.client.cert": keys.tls_client_cert,
            "distributed.comm.tls.client.key": keys.tls_client_key,
            "distributed.scheduler.http.routes": [],  # its web pages ask for no key
        }
    )
    Path("logs").mkdir(exist_ok=True)
    with SLURMCluster(
        cores=1,
        memory=options.memory,
        walltime=options.walltime,
        log_directory="logs",
        interface=options.interface,
        security=keys,
        shared_temp_directory="logs",  # for the workers' keys, in files that only you can read
        worker_extra_args=["--no-dashboard", "--dashboard-address", "127.0.0.1:0"],
        scheduler_options={"dashboard": False, "dashboard_address": "127.0.0.1:0"},
    ) as cluster:
        cluster.scale(jobs=options.workers)
        sys.exit(main([*arguments, "--dask-scheduler", cluster.scheduler_address]))
