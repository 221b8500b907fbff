"""Tables of parcel time series, as XCP-D and giga_connectome write them."""

from bids_painpredict.inputs.layout import BidsFile
from bids_painpredict.inputs.scans.atlases import Atlases
from bids_painpredict.inputs.scans.discovery import Source
from bids_painpredict.inputs.scans.input_kind import Extracted, InputKind, Preference, Scan
from bids_painpredict.inputs.scans.parcel_files import parcellation_of, read_parcels
from bids_painpredict.notes import note
from bids_painpredict.settings import Settings

NOT_PARCELS = ("confounds", "motion", "physio")


class ParcelSeries(InputKind):
    name = "parcels"
    description = "parcel series"
    pattern = "*_timeseries.tsv"
    uses_atlas = False

    def is_scan(self, file: BidsFile) -> bool:
        is_series = (file.suffix, file.extension) == ("timeseries", ".tsv")
        return is_series and file.entities.get("desc") not in NOT_PARCELS

    def preference(self, file: BidsFile, settings: Settings) -> Preference:
        if (
            settings.signals.atlas not in (None, parcellation_of(file))
            or settings.analysis.signature
        ):
            return Preference.UNFIT
        return Preference.PARCELLATED

    def is_denoised(self, file: BidsFile) -> bool:
        return True

    def open(self, source: Source, atlases: Atlases, settings: Settings) -> Scan:
        parcels = read_parcels(source, settings.signals.atlas, atlases.model_atlas)
        if settings.signals.smoothing_fwhm:
            note("Parcel series cannot be smoothed, so --smoothing-fwhm has no effect.")
        return Scan(
            parcels.atlas,
            parcels.signals.shape[1],
            parcels.header_tr,
            [source.file.path],
            lambda prefix: Extracted(parcels.signals),
        )
