"""The designs, by the name that runs and stored files give them."""

from bids_painpredict.designs.continuous import Continuous
from bids_painpredict.designs.design import Design
from bids_painpredict.designs.images import Images
from bids_painpredict.designs.mean_images import MeanImages
from bids_painpredict.designs.per_person import PerPerson
from bids_painpredict.designs.trials import Trials
from bids_painpredict.study import Run, Study

DESIGNS: dict[str, Design] = {
    each.name: each for each in (Continuous(), Trials(), Images(), PerPerson(), MeanImages())
}


def design_of(data: Study | Run) -> Design:
    return DESIGNS[data.design]
