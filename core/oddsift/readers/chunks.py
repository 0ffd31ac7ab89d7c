"""The request that every reader takes, and the chunks that it yields."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from oddsift.errors import InputError
from oddsift.readers.progress import ReadProgress
from oddsift.schema.batch import Batch
from oddsift.schema.labels import Label, LabelEncoder, parse_label
from oddsift.schema.limits import get_max_image_count
from oddsift.schema.model_input import InputSpec, Values

_DEFAULT_CHUNK_ROWS = 4096
_DEFAULT_CHUNK_VALUES = _DEFAULT_CHUNK_ROWS * 784


@dataclass(frozen=True)
class ReadOptions:
    labels_file: Path | None = None
    labels_from_names: bool = False
    label_column: str | None = None
    ignore_labels: bool = False
    decimal: str | None = None

    def __post_init__(self) -> None:
        if bool(self.labels_file) + self.labels_from_names + self.ignore_labels > 1:
            raise InputError("pass only one of --labels, --labels-from-names and --no-labels")


@dataclass(frozen=True)
class ReadRequest:
    input_spec: InputSpec | None
    """None before a model is published, when only arrays can be read."""
    label_encoder: LabelEncoder | None
    """None if the files define the classes."""
    options: ReadOptions = ReadOptions()
    progress: ReadProgress = field(default_factory=ReadProgress)
    for_training: bool = False
    batch_size: int | None = None
    """The maximum number of rows in a chunk."""

    def compute_row_counts(self, values_per_row: int, value_bytes: int = 1) -> tuple[int, int]:
        """Return the number of rows to read as one block, and the number in each of its chunks."""
        default = max(min(_DEFAULT_CHUNK_VALUES // max(values_per_row, 1), _DEFAULT_CHUNK_ROWS), 1)
        max_rows = get_max_image_count(values_per_row * value_bytes)
        chunk_rows = max(min(self.batch_size or default, max_rows), 1)
        # Small chunks are split from larger blocks, which are faster to read and validate.
        return chunk_rows * max(default // chunk_rows, 1), chunk_rows

    def resolve_label(self, text: str) -> Label | None:
        label = parse_label(text)
        return self.label_encoder.resolve_label(label) if self.label_encoder else label


@dataclass(frozen=True)
class InputChunk:
    """Consecutive images, each with its source file and its index in that file."""

    sources: list[str]
    indices: Sequence[int]
    images: Values
    labels: list[Label | None] | None
    from_image_files: bool = False

    def __len__(self) -> int:
        return len(self.images)

    def split_rows(self, max_rows: int) -> Iterator["InputChunk"]:
        for start in range(0, len(self), max_rows):
            rows = slice(start, start + max_rows)
            fields = (self.sources[rows], self.indices[rows], self.images[rows])
            yield InputChunk(*fields, self.labels and self.labels[rows], self.from_image_files)

    def to_batch(self, made_for: InputSpec | None = None) -> Batch:
        """Each source is `PATH#INDEX`, or `PATH` for the first page of an image file."""
        sources = [
            source if self.from_image_files and not index else f"{source}#{index}"
            for source, index in zip(self.sources, self.indices, strict=True)
        ]
        return Batch(self.images, self.labels, sources, made_for=made_for)
