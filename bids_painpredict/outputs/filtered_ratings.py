"""Whether the high-pass filter has removed the very changes that trial ratings show.

One run has too few trials to tell, so this looks at all stored runs. It never changes a filter.
"""

import logging
from collections.abc import Sequence

import numpy as np

from bids_painpredict.errors import DataError
from bids_painpredict.outputs.run_status import Done
from bids_painpredict.signals.denoising import drift_terms
from bids_painpredict.signals.removed_share import clear_removal
from bids_painpredict.signals.trial_windows import sample_weights
from bids_painpredict.study import Array, Run

log = logging.getLogger(__name__)


def has_filtered_trials(done: Done) -> bool:
    return bool(done.trial_window and (done.drift_terms or done.input_high_pass))


def check_filtered_ratings(stored: Sequence[tuple[Done, Run]], stop: bool) -> None:
    """With `stop`, a clear removal is a fault. Otherwise it is a warning."""
    filtered = [(done, run) for done, run in stored if has_filtered_trials(done)]
    if not (removal := clear_removal([_at_trials(*pair, own=True) for pair in filtered])):
        return
    culprit = "The drift terms remove"
    fix = "Run the participant level with --high-pass 0, or with a longer cutoff in seconds."
    if clear_removal([_at_trials(*pair, own=False) for pair in filtered]):
        culprit = "The high-pass filter that the input has been through removes"
        fix = "Give input that is not filtered, such as fMRIPrep's volumes, with --high-pass 0."
    fault = (
        f"The ratings change slowly. {culprit} {removal.share:.0%} of their variance within runs, "
        f"against {removal.chance:.0%} for shuffled ratings, so the signals cannot show it. {fix}"
    )
    if stop:
        raise DataError(fault)
    log.warning("%s", fault)


def _at_trials(done: Done, run: Run, own: bool) -> tuple[Array, Array]:
    """The cosines that the input lacks, and with `own` ours too, at the rated trials."""
    assert done.trial_window
    count, tr = len(run.kept), run.seconds_per_volume
    ours = (done.drift_terms + 0.5) / (2 * count * tr) if own else 0
    terms = drift_terms(count, tr, max(ours, done.input_high_pass or 0))
    (weights,) = sample_weights(run, done.trial_window, 1)
    ratings = run.samples["rating"].to_numpy(float)
    rated = np.isfinite(ratings) & weights.any(axis=1)
    return weights[rated] @ terms, ratings[rated]
