"""Whether differences between sessions and conditions survive: a drug, one patient, regulation."""

from dataclasses import replace

import numpy as np

from benchmarks.common import FOLDER, PUBLIC_DATA, command, group_table, heading, row
from bids_painpredict import analyse
from bids_painpredict.simulation import Scenario, simulate_study

SEEDS = (101, 102, 103)
DRUG = Scenario(people=16, sessions=2, volumes=200, tr=2.0, design="trials", voxel_mm=8.0)
PATIENT = Scenario(people=1, sessions=10, volumes=200, tr=2.0, voxel_mm=8.0, signal=0.0)
PATIENT = replace(PATIENT, ongoing=True, session_spread=0.6)


def listed(values, form):
    return ", ".join(format(value, form) for value in values)


def drug_studies():
    heading("16 people, 40% relief; 3 studies", "Relief predicted", "People in whom it is", "p")
    for name, changes in {
        "2% signal": {"relief": 0.4},
        "1% signal": {"relief": 0.4, "signal": 1.0},
        "0.5% signal": {"relief": 0.4, "signal": 0.5},
        "2% signal, relief in the ratings alone": {"reported_relief": 0.4},
    }.items():
        found = []
        for seed in SEEDS:
            study = simulate_study(replace(DRUG, seed=seed, **changes))
            rated, model = analyse(study, contrast="ses=1,2").contrasts.iloc[:2].itertuples()
            found.append([model.difference / rated.difference, model.forced_choice, model.p_value])
        share, right, p = np.transpose(found)
        row(name, listed(share, ".0%"), listed(16 * right, ".0f"), listed(p, ".1g"))


def patients():
    print()
    heading("One patient, 10 sessions; 3 studies", "r of held-out sessions")
    for coupling in (1.5, 0.75):
        found = []
        for seed in SEEDS:
            study = simulate_study(replace(PATIENT, seed=seed, coupling=coupling))
            summary = analyse(study, features="connectivity", folds="session").summary
            found.append(summary["between_session_r"][0])
        row(f"Sources share a fluctuation of {coupling}%", listed(found, ".2f"))


def papers_design():
    print()
    heading("The paper's design, 2% signal; 3 studies", "r", "rho2")
    found = []
    for seed in SEEDS:
        found.append(analyse(simulate_study(Scenario(seed=seed))).summary.iloc[0])
    row("Defaults", *(listed([each[m] for each in found], ".3f") for m in ("pearson_r", "rho2")))


def regulation():
    out, bids = FOLDER / "ds000140", PUBLIC_DATA / "ds000140"
    command(bids, out, "participant", "--stimulus-events", "temperature")
    command(bids, out, "group", "--contrast", "regulate-up/down=up,down")
    print()
    heading("ds000140, regulating up less down", "Difference [95%]", "People above zero", "p")
    for each in group_table(out, "contrasts").itertuples():
        ends = f"{each.difference:.1f} [{each.ci_low:.1f}, {each.ci_high:.1f}]"
        name = "Ratings" if each.features == "rating" else "Predictions"
        row(name, ends, f"{each.n * each.forced_choice:.0f} of {each.n}", f"{each.p_value:.2g}")


def main():
    drug_studies()
    patients()
    papers_design()
    if PUBLIC_DATA.is_dir():
        regulation()


if __name__ == "__main__":
    main()
