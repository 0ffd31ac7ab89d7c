"""Decodes and prepares image files in order, in parallel if there are many."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import partial
from itertools import chain, islice
from pathlib import Path
from typing import NamedTuple

import numpy as np

from oddsift.errors import InputError, create_read_error, wrap_read_errors
from oddsift.imaging.preparation import prepare_pages, require_image_input
from oddsift.readers.chunks import InputChunk, ReadRequest
from oddsift.readers.image_listing import ImageListing
from oddsift.schema.labels import Label
from oddsift.schema.model_input import ImageInput
from oddsift.utils.cores import get_usable_core_count
from oddsift.utils.parallel import map_in_processes
from oddsift.utils.text import escape_surrogates

# Each process decodes a full page, which takes about 1 GB at the size limit.
_MAX_PROCESSES = 8
# A task should take about 0.1 s, which is far more than the cost of dispatching it.
_TASK_FILE_BYTES, _TASK_PIXEL_BYTES = 1 << 20, 1024 * 784
# Enough to keep the processes busy while torch is imported.
_MAX_PENDING_TASKS = 48
_MAX_SERIAL_TASKS = 2

_Page = tuple[str, int, Label | None]  # source, page index, label
_TaskResult = tuple[bytes, list[int | InputError]]  # pixels, and each file's page count or error


class _Task(NamedTuple):
    paths: Sequence[str]
    labels: Sequence[Label | None]

    def __str__(self) -> str:
        return f"decoding {self.paths[0]}"


def read_image_files(paths: Sequence[Path], request: ReadRequest) -> Iterator[InputChunk]:
    assert request.input_spec
    with wrap_read_errors(paths[0]):
        input_spec = require_image_input(request.input_spec)
    listing, row_bytes = ImageListing(paths, request), input_spec.value_count
    block_rows, chunk_rows = request.compute_row_counts(row_bytes)
    tasks = _create_tasks(iter(listing), max(_TASK_PIXEL_BYTES // max(row_bytes, 784), 1))
    pages: list[_Page] = []
    pixels, done_count = bytearray(), 0
    for task, (task_pixels, outcomes) in _run_tasks(tasks, input_spec):
        for path, label, outcome in zip(task.paths, task.labels, outcomes, strict=True):
            if isinstance(outcome, InputError):
                request.progress.report_error(outcome)
            else:
                source = path if path.isascii() else escape_surrogates(path)
                pages += [(source, page_index, label) for page_index in range(outcome)]
        pixels += task_pixels
        done_count += len(outcomes)
        fraction = done_count / max(listing.file_count, 1)
        request.progress.report_fraction(f"reading {listing.file_count:,} image files", fraction)
        while len(pages) >= block_rows:
            block = _create_chunk(pages[:block_rows], pixels[: block_rows * row_bytes])
            yield from block.split_rows(chunk_rows)
            del pages[:block_rows], pixels[: block_rows * row_bytes]
    if pages:
        yield from _create_chunk(pages, pixels).split_rows(chunk_rows)


def _create_chunk(pages: list[_Page], pixels: bytearray) -> InputChunk:
    sources, indices, labels = zip(*pages, strict=True)
    rows = np.frombuffer(pixels, np.uint8).reshape(len(pages), -1)
    has_labels = labels.count(None) < len(labels)
    return InputChunk([*sources], indices, rows, [*labels] if has_labels else None, True)


def _create_tasks(files: Iterator[tuple[str, Label | None]], max_files: int) -> Iterator[_Task]:
    """Group `files`, using the size of each group's first file as an estimate for the others."""
    for first_file in files:
        file_count = 1
        with suppress(OSError):
            file_count += _TASK_FILE_BYTES // max(Path(first_file[0]).stat().st_size, 1)
        yield _Task(*zip(first_file, *islice(files, min(file_count, max_files) - 1), strict=True))


def _run_tasks(tasks: Iterator[_Task], spec: ImageInput) -> Iterator[tuple[_Task, _TaskResult]]:
    run_task, first_tasks = partial(_run_task, spec), [*islice(tasks, _MAX_SERIAL_TASKS + 1)]
    if len(first_tasks) <= _MAX_SERIAL_TASKS:
        return ((task, run_task(task)) for task in first_tasks)
    # Threads would contend for the GIL, since small images spend most of their time in Python.
    process_count = min(get_usable_core_count(), _MAX_PROCESSES)
    return map_in_processes(run_task, chain(first_tasks, tasks), process_count, _MAX_PENDING_TASKS)


def _run_task(input_spec: ImageInput, task: _Task) -> _TaskResult:
    pages: list[bytes] = []
    outcomes: list[int | InputError] = []
    for path in task.paths:
        try:
            file_pages = prepare_pages(path, input_spec)
        except (InputError, OSError) as error:
            outcomes.append(create_read_error(path, error))
        else:
            pages += file_pages
            outcomes.append(len(file_pages))
    return b"".join(pages), outcomes
