"""A table of trials: its model, an interaction and a mediation, each beside a script."""

import numpy as np
import pandas as pd
from scipy import stats

from benchmarks.by_hand import Script
from benchmarks.common import FOLDER, beside_a_script, command, row, table_study, timed, words_of
from bids_painpredict import analyse
from bids_painpredict.signals.scaling import centre_within
from bids_painpredict.study import groups_of
from tests.tables.builders import trial_table

SIZES = (16, 6), (30, 32)  # people, and runs of 8 trials
OPTIONS = {"measure_columns": "roi_*", "stimulus_column": "temperature"}


class TableScript(Script):
    """Its features are standardised, and its baseline is the stimulus."""

    def features(self, name, train, rows):
        x = centre_within(self.fixed(name)[rows], groups_of(self.study.run_of_row[rows]))
        return x / x[: len(train)].std(axis=0)

    def baselines(self, train, test):
        means = pd.Series(self.y[train, 0]).groupby(self.intensities[train]).mean()
        return means.reindex(self.intensities).to_numpy(), []

    def prepare(self):
        self.intensities = self.study.as_given["temperature"].to_numpy()


def interaction(trials, values):
    """Welch's test between the arms of each person's difference, at equal temperatures."""
    cells = trials.groupby(["arm", "participant_id", "temperature", "cue"])[values].mean().unstack()
    changes = (cells["high"] - cells["low"]).groupby(["arm", "participant_id"]).mean()
    return stats.ttest_ind(changes["drug"], changes["placebo"], equal_var=False)


def mediation(trials, values):
    """The t tests of each person's paths a, c, b and c', and the interval of a times b."""
    paths = []
    for _, own in trials.groupby("participant_id"):
        design = np.column_stack([own["cue"] == "high", pd.get_dummies(own["temperature"])]) * 1.0
        a_and_c = np.linalg.lstsq(design, own[[values, "rating"]])[0][0]
        b_and_direct = np.linalg.lstsq(np.column_stack([own[values], design]), own["rating"])[0][:2]
        paths.append([*a_and_c, *b_and_direct])
    rng, means, errors = np.random.default_rng(0), np.mean(paths, axis=0), stats.sem(paths)
    draws = means + errors * rng.standard_t(len(paths) - 1, (10_000, 4))
    return stats.ttest_1samp(paths, 0), np.quantile(draws[:, 0] * draws[:, 2], [0.025, 0.975])


ROWS = [
    ("A table's model", {}, None),
    ("The same, with an interaction", {"contrast": "arm=drug,placebo:cue=high,low"}, interaction),
    ("The same, with a mediation", {"mediation": "cue=high,low"}, mediation),
]


def compare(trials, options, question):
    folder = FOLDER / "tables"
    folder.mkdir(parents=True, exist_ok=True)
    trials.to_csv(folder / "trials.tsv", sep="\t", index=False)
    words = words_of(options | {"measures": folder / "trials.tsv"})
    whole, _ = command(folder, FOLDER / "tables-out", "group", *words)
    ours, result = timed(analyse, trials, **options)

    first, people = result.summary.iloc[0], trials["participant_id"].nunique()
    start, script = timed(lambda: TableScript(table_study(trials)))
    # What the brain adds to the stimulus has a refitted test of its own.
    peer = start + script.seconds_of_analysis(["regions"], first, tests=2)
    if question:
        # It takes as long for any column, and is asked again for each deletion of the jackknife.
        repeats = 1 + people * first["ci_method"].startswith("jackknife")
        peer += timed(question, trials, "nps")[0] * repeats
    return beside_a_script(whole, ours, peer)


def main():
    tables = [trial_table(people, 41, runs, a=0.5, b=0.4, regions=60) for people, runs in SIZES]
    for trials in tables:
        trials["arm"] = np.where(pd.factorize(trials["participant_id"])[0] % 2, "drug", "placebo")
    for name, options, question in ROWS:
        row(name, *(cell for t in tables for cell in compare(t, OPTIONS | options, question)))
