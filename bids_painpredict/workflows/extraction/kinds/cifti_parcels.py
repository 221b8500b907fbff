"""CIFTI parcel series. XCP-D writes the same as tables, which are read first."""

from bids_painpredict.inputs.layout import BidsFile
from bids_painpredict.workflows.extraction.kinds.parcel_series import ParcelSeries


class CiftiParcels(ParcelSeries):
    description = "CIFTI parcel series"
    pattern = "*.ptseries.nii"

    def is_scan(self, file: BidsFile) -> bool:
        return file.extension.endswith(".ptseries.nii")
