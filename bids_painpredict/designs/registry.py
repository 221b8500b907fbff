"""The designs, by the name that runs and stored files give them."""

from bids_painpredict.designs.design import Design
from bids_painpredict.designs.scans import Continuous, Trials
from bids_painpredict.designs.untimed import Images, MeanImages, MeanRows, PerPerson, TableRows
from bids_painpredict.study import Run, Study

DESIGNS: dict[str, Design] = {
    each.name: each
    for each in (
        Continuous(),
        Trials(),
        Images(),
        TableRows(),
        PerPerson(),
        MeanImages(),
        MeanRows(),
    )
}


def design_of(data: Study | Run) -> Design:
    return DESIGNS[data.design]
