"""Every kind of input. Where two are equally preferred, the earlier one is read."""

from bids_painpredict.workflows.extraction.kinds.cifti_parcels import CiftiParcels
from bids_painpredict.workflows.extraction.kinds.dense_series import DenseSeries
from bids_painpredict.workflows.extraction.kinds.parcel_series import ParcelSeries
from bids_painpredict.workflows.extraction.kinds.preprocessed_volumes import PreprocessedVolumes
from bids_painpredict.workflows.extraction.kinds.raw_volumes import RawVolumes

INPUT_KINDS = (
    PreprocessedVolumes(),
    ParcelSeries(),
    CiftiParcels(),
    DenseSeries(),
    RawVolumes(),
)
