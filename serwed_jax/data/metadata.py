"""Dataset metadata: channels, units, orientation and scale."""

from typing import Self

from pydantic import BaseModel, ConfigDict

from serwed_jax.data.provenance import Provenance

NASA_PIXEL_KM = 4.0  # nominal: the competition publishes no scale


class Channel(BaseModel):
    model_config = ConfigDict(frozen=True)

    name: str
    units: str = ""
    bright_is_cold: bool | None = None  # None: not known to be infrared
    limits: tuple[float, float] | None = None  # the sensor's value range, such as 0 to 255


class Metadata(BaseModel):
    """The channels and geometry of a dataset's images. Row 0 is north and column 0 is west."""

    model_config = ConfigDict(frozen=True)

    channels: tuple[Channel, ...]
    vector_pairs: tuple[tuple[int, int], ...] = ()  # channel indices of (eastward, northward) components
    view: int | None = None  # side of the central window, in the source's pixels
    pixel_km: float | None = None  # side of one of this dataset's pixels
    clip_hours: float | None = None  # time between the frames of a clip
    wind_minutes: int | None = None  # the averaging period of the winds, where the source defines it
    simulated: bool = False
    provenance: Provenance | None = None  # of the generators of the synthetic rows

    @classmethod
    def create_generic(cls, channel_count: int, limits: tuple[float, float] | None = None) -> Self:
        """Return metadata with numbered channels, for arrays that have none."""
        return cls(channels=tuple(Channel(name=f"channel_{index}", limits=limits) for index in range(channel_count)))


INFRARED_GREY = Channel(name="infrared", units="grey level", bright_is_cold=True, limits=(0, 255))
