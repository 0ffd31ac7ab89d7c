"""The format of an outlier stream entry."""

import msgspec
import numpy as np

from oddsift.queue.codecs.jobs import DtypeName, get_dtype_name
from oddsift.schema.labels import Label
from oddsift.schema.model_input import Values
from oddsift.schema.verdicts import Verdicts

FORMAT = 1


class OutlierRecord(msgspec.Struct):
    """An entry's `outlier` field. Its `pixels` field holds the image's raw bytes."""

    format: int
    job_id: str
    index: int
    source: str | None
    label: Label
    mse: float
    score: float
    reason: str
    model: str
    shape: tuple[int, ...]
    dtype: DtypeName

    def __post_init__(self) -> None:
        if self.format != FORMAT:
            raise ValueError(f"it has format {self.format}, and this release reads {FORMAT}")

    def decode_image(self, pixels: bytes) -> Values:
        return np.frombuffer(bytearray(pixels), self.dtype).reshape(self.shape)


decode_record = msgspec.json.Decoder(OutlierRecord).decode


def encode_outlier(
    verdicts: Verdicts, row: int, image: Values, job_id: str, index: int, source: str | None
) -> tuple[bytes, bytes]:
    """Return the record and pixels of the image at `row` of `verdicts` and `index` of its job."""
    record = OutlierRecord(
        format=FORMAT,
        job_id=job_id,
        index=index,
        source=source,
        label=verdicts.label.item(row),
        mse=verdicts.mse.item(row),
        score=verdicts.score.item(row),
        reason=verdicts.reason_names[verdicts.reason_index.item(row)],
        model=verdicts.model,
        shape=image.shape,
        dtype=get_dtype_name(image),
    )
    return msgspec.json.encode(record), image.tobytes()
