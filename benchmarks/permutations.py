"""The cost of refitted permutations on the demo study."""

import numpy as np

from benchmarks.common import command, extracted, group_table, heading, row, timed
from benchmarks.loops import MAX_ITER, SIGMAS
from bids_painpredict.simulation import Scenario
from tests import literal


def main():
    bids, out = extracted(Scenario())
    nested, _ = timed(literal.nested, *literal.episodes(0), SIGMAS, MAX_ITER)
    heading("Demo study", "Whole command", "Per refit", "Literal nested run / refit", "Observed r")
    for options, count in (
        ("--features regions", 200),
        ("--features clusters --exact", 10),
        ("--features own-clusters", 100),
        ("--features clusters", 1000),
    ):
        without, _ = command(bids, out, "group", *options.split())
        seconds, _ = command(bids, out, "group", *options.split(), "--n-permutations", count)
        each = (seconds - without) / (2 * count)
        reported, tested = group_table(out, "summary")["pearson_r"][0], group_table(out, "nulls")
        row(
            f"`{options} --n-permutations {count}`",
            f"{seconds:.0f} s",
            f"{each:.3f} s",
            f"{np.round(nested / each):.0f}x",
            f"{reported:.3f}; {tested['observed'][0]:.3f} in the test",
        )


if __name__ == "__main__":
    main()
