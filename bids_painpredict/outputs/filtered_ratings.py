"""Whether the high-pass filter has removed the very changes that trial ratings show.

One run has too few trials to tell, so this looks at all stored runs. It never changes a filter.
"""

import logging
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from bids_painpredict.errors import DataError
from bids_painpredict.outputs.locks import locked
from bids_painpredict.outputs.run_status import Done
from bids_painpredict.outputs.runs import RunReader
from bids_painpredict.outputs.status import read_records
from bids_painpredict.signals.denoising import drift_terms, orthonormal_basis
from bids_painpredict.signals.trial_windows import sample_weights
from bids_painpredict.study import Array, Run

log = logging.getLogger(__name__)

SHUFFLES = 2000
MAX_P = 0.002
# In a large study, even ordinary habituation is significant. So the share must also exceed chance
# by a quarter of the variance or, where chance leaves little, by two thirds of what it leaves.
CLEAR_EXCESS, CLEAR_SHARE_OF_REST = 1 / 4, 2 / 3


def has_filtered_trials(done: Done) -> bool:
    return bool(done.trial_window and (done.drift_terms or done.input_high_pass))


def check_stored_ratings(
    output_dir: Path, people: Sequence[str], names: Collection[str], stop: bool
) -> None:
    """Check the runs of these names, a task at a time."""
    reader = RunReader(output_dir)
    tasks: dict[str, list[tuple[Done, Run]]] = {}
    with locked(output_dir, shared=True):
        for record in (record for name in people for record in read_records(output_dir, name)):
            if record.prefix.name in names and record.is_done and has_filtered_trials(record.done):
                tasks.setdefault(record.entities["task"], []).append(
                    (record.done, reader.run(record))
                )
    for stored in tasks.values():
        check_filtered_ratings(stored, stop)


def check_filtered_ratings(stored: Sequence[tuple[Done, Run]], stop: bool) -> None:
    """With `stop`, a clear removal is a fault. Otherwise it is a warning."""
    filtered = [(done, run) for done, run in stored if has_filtered_trials(done)]
    if not (removal := clear_removal([_at_trials(*pair, with_drift=True) for pair in filtered])):
        return
    culprit = "The drift terms remove"
    fix = "Run the participant level with --high-pass 0, or with a longer cutoff in seconds."
    if clear_removal([_at_trials(*pair, with_drift=False) for pair in filtered]):
        culprit = "The high-pass filter that the input has been through removes"
        fix = "Give input that is not filtered, such as fMRIPrep's volumes, with --high-pass 0."
    fault = (
        f"The ratings change slowly. {culprit} {removal.share:.0%} of their variance within runs, "
        f"against {removal.chance:.0%} for shuffled ratings, so the signals cannot show it. {fix}"
    )
    if stop:
        raise DataError(fault)
    log.warning("%s", fault)


def _at_trials(done: Done, run: Run, with_drift: bool) -> tuple[Array, Array]:
    """The cosines that the input lacks, and ours too if `with_drift`, at the rated trials."""
    assert done.trial_window
    count, tr = len(run.kept), run.seconds_per_volume
    ours = (done.drift_terms + 0.5) / (2 * count * tr) if with_drift else 0
    terms = drift_terms(count, tr, max(ours, done.input_high_pass or 0))
    (weights,) = sample_weights(run, done.trial_window, 1)
    ratings = run.samples["rating"].to_numpy(float)
    rated = np.isfinite(ratings) & weights.any(axis=1)
    return weights[rated] @ terms, ratings[rated]


@dataclass(frozen=True)
class Removal:
    share: float  # of the ratings' variance within runs
    chance: float  # the mean share of ratings that are shuffled within runs


def clear_removal(runs: Sequence[tuple[Array, Array]]) -> Removal | None:
    """The removal, if it is most of the variance and clearly more than chance.

    Each run gives the filter's terms at its trials (trials, terms), and their ratings. A few
    cosines fit much of any short series: six of them take 60% of eleven shuffled ratings.
    """
    parts = [
        (orthonormal_basis(terms), ratings - ratings.mean())
        for terms, ratings in runs
        if len(ratings) > 2 and np.ptp(ratings) > 0
    ]
    if not parts:
        return None
    total = sum(y @ y for _, y in parts)
    share = sum(np.sum((y @ basis) ** 2) for basis, y in parts) / total
    chance = sum(y @ y * basis.shape[1] / (len(y) - 1) for basis, y in parts) / total
    if share <= 0.5 or share - chance <= min(CLEAR_EXCESS, CLEAR_SHARE_OF_REST * (1 - chance)):
        return None
    random, shuffled = np.random.default_rng(0), np.zeros(SHUFFLES)
    for basis, y in parts:
        orders = random.permuted(np.tile(y, (SHUFFLES, 1)), axis=1)
        shuffled += np.sum((orders @ basis) ** 2, axis=1) / total
    return Removal(share, chance) if np.mean(shuffled >= share - 1e-9) <= MAX_P else None
