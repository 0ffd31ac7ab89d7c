"""Reads and acknowledges the outlier stream as a consumer group."""

import logging
import time
from collections import deque
from collections.abc import Callable, Generator, Iterable
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from itertools import groupby, islice
from numbers import Real
from operator import attrgetter
from typing import Any

import msgspec

from oddsift.errors import InputError, RedisUnavailableError, SetupError
from oddsift.queue.codecs.outliers import decode_record
from oddsift.queue.codecs.protocol import parse_field_pairs
from oddsift.queue.connection import RedisQueue
from oddsift.queue.models import get_published_version
from oddsift.queue.retry import compute_deadline, retry_on_disconnect, wait_for_entry
from oddsift.schema.labels import Label
from oddsift.schema.model_input import Values

log = logging.getLogger(__name__)

# Redelivery depends on an entry's idle time, not on its consumer. A group's readers therefore
# share one consumer name, and Redis doesn't accumulate a consumer for each process.
_CONSUMER = "oddsift"
_PAGE_SIZE = 64
# Less than the time since the epoch, so that released entries are still overdue.
_NEVER_SECONDS = 10**9
_ACKS_PER_CALL, _ACK_TIMEOUT_SECONDS = 1024, 30


@dataclass(frozen=True, eq=False)
class Outlier:
    """One flagged image."""

    id: str
    """The stream entry's id."""
    job_id: str
    index: int
    """The image's index in its job."""
    source: str | None
    label: Label
    mse: float
    score: float
    reason: str
    model: str
    pixels: Values = field(repr=False)
    group: str
    """The consumer group that it was delivered to."""
    _queue: RedisQueue = field(repr=False)

    def ack(self) -> None:
        """Call after processing the outlier. An unacknowledged outlier is redelivered."""
        acknowledge_outliers([self])


def validate_redelivery(redeliver_after: float | None) -> float:
    """Return `redeliver_after` in seconds, with None and infinity as `_NEVER_SECONDS`."""
    if redeliver_after is None:
        return _NEVER_SECONDS
    if not (isinstance(redeliver_after, Real) and redeliver_after >= 0):
        raise InputError(
            "redeliver_after must be a number of seconds >= 0, or None to never redeliver, "
            f"not {redeliver_after!r}"
        )
    return min(redeliver_after, _NEVER_SECONDS)


def read_outliers(
    queue: RedisQueue,
    group: str,
    timeout: float | None,
    redeliver_after: float,
    report_missed: Callable[[str, int], None],
) -> Generator[Outlier, None, None]:
    deadline = compute_deadline(timeout)
    stream, cursor = queue.keys.outliers, b"0-0"
    if retry_on_disconnect(queue, partial(get_published_version, queue), deadline) is None:
        log.warning("queue %s has no model: check its name, or run `oddsift publish`", queue.name)
    min_idle_ms = int(redeliver_after * 1000)
    claim_page = partial(queue.run_script, "claim_outliers", group, _CONSUMER, min_idle_ms)
    while True:
        cursor, newest_id, entries, missed_count = retry_on_disconnect(
            queue, partial(claim_page, cursor, _PAGE_SIZE), deadline
        )
        if missed_count:
            report_missed(group, missed_count)
        if entries:
            yield from _deliver_page(queue, group, deque(entries), redeliver_after)
            deadline = compute_deadline(timeout)
        elif cursor == b"0-0" and wait_for_entry(queue, stream, newest_id, deadline) is None:
            return


def acknowledge_outliers(outliers: Iterable[Outlier]) -> None:
    def send_acks(queue: RedisQueue, group: str, entry_ids: list[str]) -> None:
        with queue.translate_errors() as redis:
            redis.xack(queue.keys.outliers, group, *entry_ids)

    for (queue, group), group_outliers in groupby(outliers, attrgetter("_queue", "group")):
        while entry_ids := [outlier.id for outlier in islice(group_outliers, _ACKS_PER_CALL)]:
            deadline = compute_deadline(_ACK_TIMEOUT_SECONDS)
            retry_on_disconnect(queue, partial(send_acks, queue, group, entry_ids), deadline)


def drop_group(queue: RedisQueue, group: str) -> None:
    """Delete a consumer group, so that outliers are no longer retained for it."""
    with queue.translate_errors() as redis:
        stream = queue.keys.outliers
        if not (redis.exists(stream) and redis.xgroup_destroy(stream, group)):
            raise InputError(f"there is no consumer group {group!r}: `oddsift status` lists them")
        fields = (f"{name}:{group}" for name in ("missed", "delivered", "reset"))
        redis.hdel(queue.keys.groups, *fields)


def _deliver_page(
    queue: RedisQueue, group: str, page: deque[Any], redeliver_after: float
) -> Generator[Outlier, None, None]:
    # A slow reader releases its page before the entries can be redelivered to another reader.
    release_at = time.monotonic() + redeliver_after / 2
    try:
        while page:
            yield _build_outlier(queue, group, *page.popleft())
            if time.monotonic() > release_at:
                break
    finally:
        if page:
            # A delivery time at the epoch makes them overdue now. On failure, they time out later.
            with suppress(RedisUnavailableError), queue.translate_errors() as redis:
                stream, unread_ids = queue.keys.outliers, [entry_id for entry_id, _ in page]
                redis.xclaim(stream, group, _CONSUMER, 0, unread_ids, time=1, justid=True)


def _build_outlier(queue: RedisQueue, group: str, entry_id: bytes, pairs: list[bytes]) -> Outlier:
    fields = parse_field_pairs(pairs)
    try:
        record = decode_record(fields["outlier"])
        pixels = record.decode_image(fields["pixels"])
    except (KeyError, ValueError, msgspec.DecodeError) as error:
        raise SetupError(f"can't read outlier {entry_id.decode()}: {error}") from error
    return Outlier(
        *(entry_id.decode(), record.job_id, record.index, record.source, record.label),
        *(record.mse, record.score, record.reason, record.model, pixels),
        *(group, queue),
    )
