"""The cost of a refitted permutation on the demo study, beside a script that refits the same."""

import numpy as np

from benchmarks.by_hand import Script
from benchmarks.common import command, extracted, group_table, heading, row, unit
from bids_painpredict import Analysis, load_study
from bids_painpredict.simulation import Scenario

NULLS = 2


def by_hand(study, features, exact):
    """Seconds of one refit. It approximates where ours does."""
    shifted = np.roll(study.ratings, 100)
    script = Script(study, features, Analysis(exact=exact), shifted, hurry=not exact)
    return script.seconds(script.model, folds=1 if exact else None)


def main():
    bids, out = extracted(Scenario())
    study = load_study(out)
    heading("Demo study", "Command", "One refit", "Units", "A script", "Ratio", "r; in the test")
    for features, exact, count in (
        ("clusters", False, 160),
        ("own-clusters", False, 40),
        ("regions", False, 80),
        ("clusters", True, 2),
    ):
        options = ["--features", features, *(["--exact"] if exact else [])]
        without, _ = command(bids, out, "group", *options)
        options += ["--n-permutations", str(count)]
        seconds, _ = command(bids, out, "group", *options)
        each, peer = (seconds - without) / (NULLS * count + 1), by_hand(study, features, exact)
        reported, tested = group_table(out, "summary")["pearson_r"][0], group_table(out, "nulls")
        row(
            f"`{' '.join(options)}`",
            f"{seconds:.0f} s",
            f"{each:.3f} s",
            f"1/{unit() / each:.0f}",
            f"{peer:.2f} s",
            f"{peer / each:.1f}x",
            f"{reported:.3f}; {tested['observed'][0]:.3f}",
        )


if __name__ == "__main__":
    main()
