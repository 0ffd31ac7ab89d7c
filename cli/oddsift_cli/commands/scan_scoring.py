"""Scores the chunks that `oddsift scan` reads, on all cores."""

from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import TYPE_CHECKING

import torch

from oddsift.readers.chunks import InputChunk
from oddsift.runtime.detector import Detector
from oddsift.utils.cores import get_usable_core_count
from oddsift.utils.parallel import map_in_threads
from oddsift_cli.output.rows import ScoredChunk

if TYPE_CHECKING:
    from oddsift_cli.output.map_files import MapWriter

# Each thread holds one batch's activations. Further cores go to torch's own threads.
_MAX_THREAD_COUNT = 16


def score_chunks(
    chunks: Iterable[InputChunk],
    load_detector: Callable[[], Detector],
    map_writer: "MapWriter | None",
    has_decoder_pool: bool,
) -> Iterator[ScoredChunk]:
    """Yield the results in order.

    torch's own threads busy-wait on the cores that the decoder processes need. One batch per thread
    doesn't, so it uses every core whether decoding or scoring costs more.
    """
    core_count = min(torch.get_num_threads(), get_usable_core_count())
    if has_decoder_pool:
        torch.set_num_threads(1)
    detector = load_detector()
    score_chunk = partial(_score_chunk, detector, map_writer)
    if not has_decoder_pool or detector.device.type != "cpu":
        return map(score_chunk, chunks)
    thread_count = min(core_count, _MAX_THREAD_COUNT)
    pool = ThreadPoolExecutor(
        thread_count, "score", torch.set_num_threads, (core_count // thread_count,)
    )
    batches = (batch for chunk in chunks for batch in chunk.split_rows(detector.max_batch_rows))
    return map_in_threads(score_chunk, batches, pool, max_pending=2 * thread_count)


def _score_chunk(
    detector: Detector, map_writer: "MapWriter | None", chunk: InputChunk
) -> ScoredChunk:
    if map_writer is None:
        return ScoredChunk(chunk, detector.score(chunk.images, chunk.labels))
    explanation = detector.explain(chunk.images, chunk.labels)
    return ScoredChunk(chunk, explanation.verdicts, map_writer.write_maps(chunk, explanation))
