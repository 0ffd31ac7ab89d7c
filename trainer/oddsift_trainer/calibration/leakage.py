"""Excludes a model's training rows from its calibration and evaluation data."""

import logging
from collections.abc import Iterable, Iterator

from oddsift.artifacts.calibration_record import CalibrationRecord
from oddsift.errors import InputError
from oddsift.schema.batch import Batch
from oddsift.schema.labels import ClassIndices
from oddsift.schema.model_input import Values
from oddsift.schema.stored_model import StoredModel

log = logging.getLogger(__name__)


def exclude_training_rows(
    model: StoredModel, batches: Iterable[Batch]
) -> Iterator[tuple[Values, ClassIndices]]:
    """Yield each batch's validated rows and claimed class indices."""
    record, manifest = CalibrationRecord.from_model(model), model.manifest
    row_count = excluded_count = 0
    for batch in batches:
        rows, claimed = manifest.validate_batch(batch.images, batch.labels)
        is_unseen = record.is_unseen(rows, manifest.input)
        row_count, excluded_count = row_count + len(rows), excluded_count + int((~is_unseen).sum())
        yield rows[is_unseen], claimed[is_unseen]
    if not row_count:
        raise InputError("there are no normal images")
    if excluded_count == row_count:
        raise InputError("the model was trained on all of these images: give it new ones")
    if excluded_count:
        log.warning(
            f"left out {excluded_count:,} of {row_count:,} images, which the model was trained on"
        )
