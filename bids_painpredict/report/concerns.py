"""What deserves a look in a person's runs. Both pages flag the same things."""

from collections.abc import Sequence

from bids_painpredict.outputs.run_status import Done
from bids_painpredict.report.words import counted, joined, number
from bids_painpredict.signals.denoising import LEAST_COVERAGE

MUCH_MOTION_MM = 0.5
MANY_CENSORED, MANY_LOST = 0.2, 0.1  # shares of the volumes, and of the regions
MUCH_OF_THE_RATING = 0.5
# Over fewer samples for each regressor, chance alone explains much of a rating.
SAMPLES_PER_REGRESSOR = 5


def lost_regions(runs: Sequence[Done]) -> list[str]:
    """The regions that are n/a in any of the runs."""
    pairs = (pair for run in runs for pair in run.coverage.items())
    return list(dict.fromkeys(name for name, share in pairs if share < LEAST_COVERAGE))


def concerns_about(runs: Sequence[Done]) -> list[str]:
    """Each is about the run in which it is worst."""
    if not runs:
        return []
    found, worst = [], " in the worst run" if len(runs) > 1 else ""
    if (motion := max(run.mean_framewise_displacement or 0 for run in runs)) > MUCH_MOTION_MM:
        found.append(f"a mean displacement of {number(motion)} mm{worst}")
    if (censored := max(run.censored_volumes / run.volumes for run in runs)) > MANY_CENSORED:
        found.append(f"{censored:.0%} of the volumes censored{worst}")
    if len(lost := lost_regions(runs)) >= MANY_LOST * len(runs[0].coverage):
        found.append(f"{len(lost)} of {counted(len(runs[0].coverage), 'region')} lost")
    if (removed := max(map(_rating_removed, runs))) > MUCH_OF_THE_RATING:
        found.append(
            f"denoising that removes {removed:.0%} of the rating's variance{worst}, and so of any "
            "pain signal"
        )
    if gross := sum(len(run.gross_volumes) for run in runs):
        found.append(f"{counted(gross, 'empty or spiking volume')} set aside")
    if gross := sum(run.gross_ratings for run in runs):
        found.append(f"{counted(gross, 'impossible rating')} set aside")
    doubts = (doubt for run in runs if run.registration for doubt in run.registration.doubtful)
    if doubtful := joined(dict.fromkeys(doubts)):
        found.append(f"a doubtful registration ({doubtful})")
    return found


def _rating_removed(run: Done) -> float:
    enough = run.rated_samples >= SAMPLES_PER_REGRESSOR * (len(run.regressors) + run.drift_terms)
    return (run.rating_variance_in_regressors or 0) if enough else 0
