"""The real frames that trained a generator or selected its checkpoint, as stored in runs and generated datasets."""

import base64
from collections.abc import Iterable
from typing import Literal, Self

import numpy as np
from pydantic import BaseModel, ConfigDict, Field

SIGNATURE_LENGTH = 16  # float32 values in the content signature of a frame; see `splits/signatures.py`
# Reasons why a provenance may be incomplete. If any applies, no storm is reported as unseen.
Gap = Literal["missing_storm_ids", "unknown_generator", "missing_signatures"]


class FrameSet(BaseModel):
    """A set of frames, identified by storm ids and content signatures."""

    model_config = ConfigDict(frozen=True)

    storms: tuple[str, ...] = ()
    signatures: str = Field(default="", repr=False)  # base64 of little-endian float32

    @classmethod
    def encode_frames(cls, storms: Iterable[str], signatures: np.ndarray) -> Self:
        encoded = base64.b64encode(np.unique(signatures, axis=0).astype("<f4").tobytes()).decode()
        return cls(storms=tuple(sorted(set(storms))), signatures=encoded)

    def decode_signatures(self) -> np.ndarray:
        return np.frombuffer(base64.b64decode(self.signatures), "<f4").reshape(-1, SIGNATURE_LENGTH)

    def __or__(self, other: FrameSet) -> FrameSet:
        signatures = np.concatenate([self.decode_signatures(), other.decode_signatures()])
        return FrameSet.encode_frames(self.storms + other.storms, signatures)


class Provenance(BaseModel):
    """The frames that influenced a generator, directly or through the runs and samples that it was trained from."""

    model_config = ConfigDict(frozen=True)

    trained: FrameSet = FrameSet()  # frames used to fit weights, a scaler or a spectrum
    steered: FrameSet = FrameSet()  # frames used to select a checkpoint
    gaps: tuple[Gap, ...] = ()
    generator_id: str | None = None  # in a dataset: a hash of the weights that generated all its synthetic rows

    def __or__(self, other: Provenance) -> Provenance:
        return Provenance(
            trained=self.trained | other.trained,
            steered=self.steered | other.steered,
            gaps=tuple(sorted({*self.gaps, *other.gaps})),
            generator_id=self.generator_id if self.generator_id == other.generator_id else None,
        )


UNKNOWN_GENERATOR = Provenance(gaps=("unknown_generator",))
