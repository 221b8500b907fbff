"""What the group level prints."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from bids_painpredict.evaluation.estimates import Estimate
from bids_painpredict.outputs.summary_rows import SummaryRow


def _shown(estimate: Estimate) -> str:
    if np.isnan(estimate.value):
        return "n/a"
    ends = "" if np.isnan(estimate.low) else f" [{estimate.low:.2f}, {estimate.high:.2f}]"
    return f"{estimate.value:.2f}{ends}"


def terminal_table(rows: Sequence[SummaryRow], statistic: str) -> str:
    table = pd.DataFrame(
        {
            "features": row.features + (" (circular)" if row.circular else ""),
            "machine": row.machine,
            f"held-out {statistic} [95%]": _shown(row.score(statistic)),
            "p": "n/a" if row.p_value is None else f"{row.p_value:.2g}",
            "brain adds": _shown(row.score(f"gain_{statistic}")) if row.baseline else "",
        }
        for row in rows
    )
    notes = [f"{row.features} {row.machine}: {row.note}" for row in rows if row.note]
    return "\n".join([table.to_string(index=False), "", *notes])
