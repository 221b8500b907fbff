"""The group level on 7, 70 and 500 people, and its approximations against --exact."""

from benchmarks.common import command, extracted, group_table, heading, row, timed
from bids_painpredict import Analysis, Recipe, cross_validate
from bids_painpredict.simulation import Scenario, simulate_study
from tests.studies import mean_r


def analyse(name, people, on_own_grid, base=None):
    bids, out = extracted(Scenario(people=people), on_own_grid)
    seconds, peak = command(bids, out, "group")
    ratio = f" ({seconds / base:.1f}x the time for 7)" if base else ""
    r = group_table(out, "metrics").query("split == 'test' and features == 'clusters'")["pearson_r"]
    row(name, f"{seconds:.1f} s{ratio}", f"{peak:.0f} MB", f"{r.mean():.3f}", f"{r[:7].mean():.3f}")
    return seconds


def main():
    heading("Group level, 300 volumes each", "Time", "Peak memory", "Held-out r", "In the first 7")
    base = analyse("7 people", 7, False)
    analyse("70 people", 70, False, base)
    analyse("500 people, 4 mm atlas", 500, True, base)
    print()
    # A weak signal leaves the approximations room to show.
    study = simulate_study(Scenario(people=26, volumes=150, tr=8.0, signal=0.7, seed=7))
    heading("`cross_validate`, 26 people of 150 volumes, 0.7% signal", "Time", "Held-out r")
    for name, analysis in (
        ("`--exact`", Analysis(exact=True)),
        ("Default: Nystrom features and grouped inner folds", Analysis()),
        ("Also with 10 outer folds, as in larger cohorts", Analysis(folds="10")),
    ):
        seconds, result = timed(cross_validate, study, Recipe(analysis=analysis))
        row(name, f"{seconds:.1f} s", f"{mean_r(study, result.predictions):.3f}")


if __name__ == "__main__":
    main()
