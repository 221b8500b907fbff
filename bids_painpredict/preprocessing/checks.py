"""Whether a registration is refused, doubtful or sound."""

from bids_painpredict.preprocessing.fit import Fit
from bids_painpredict.preprocessing.volume import UnusableImageError, Volume

MIN_FIT = Fit(interior=0.2, whole=0.3)
# No ellipsoid or upturned brain comes near this, so it admits a brain with no inner contrast.
EXACT_OUTLINE = 0.85
# Interior fits. Real heads have about 0.6, both to the template and between their own scans.
WEAK_T1W, WEAK_BOLD, BEYOND_DOUBT = 0.4, 0.3, 0.75
# On a real BOLD, the own T1w fitted 1.7 times as well as the template, and others up to 1.1 times.
OWN_ADVANTAGE = 1.3


def require_fit(scan: Volume, fit: Fit, target: str) -> None:
    matches = fit.interior >= MIN_FIT.interior and fit.whole >= MIN_FIT.whole
    if matches or fit.whole >= EXACT_OUTLINE:
        return
    scan.require_coverage()
    raise UnusableImageError(
        f"its registration to {target} failed, with a fit of {fit.interior:.2f} inside the "
        f"brain and {fit.whole:.2f} overall ({MIN_FIT.interior} and {MIN_FIT.whole} are needed)"
    )


def doubt_of_t1w(t1w: Volume, fit: Fit) -> str | None:
    if thin := t1w.thin_coverage():
        return f"the T1w's {thin}"
    if fit.interior < WEAK_T1W:
        return f"the T1w fits the template weakly ({fit.interior:.2f} inside the brain)"
    return None


def doubt_of_pair(bold: Volume, to_t1w: Fit, to_template: Fit) -> str | None:
    """How good a fit can be depends on the BOLD's quality, so the template is the yardstick."""
    if to_t1w.interior >= max(WEAK_BOLD, min(OWN_ADVANTAGE * to_template.interior, BEYOND_DOUBT)):
        return None
    fits = f"{to_t1w.interior:.2f} inside the brain, and the template {to_template.interior:.2f}"
    if thin := bold.thin_coverage():
        return f"the BOLD's {thin}, and it fits the T1w weakly ({fits})"
    return f"the BOLD fits the T1w weakly ({fits}), so the T1w may be another person's"


def doubt_without_t1w(bold: Volume) -> str | None:
    thin = bold.thin_coverage()
    return thin and f"the BOLD's {thin}, too little to show the brain's size without a T1w"
