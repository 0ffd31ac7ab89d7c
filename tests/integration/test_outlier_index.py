"""The review page's index stays consistent with the outlier stream."""

import msgspec
import numpy as np

from oddsift.queue.codecs.outliers import OutlierRecord
from oddsift_server.review.outlier_index import OutlierIndex, find_cursor_index, sort_rows

STREAM = "oddsift:oddsift:outliers"


def add_outliers(redis, rng, entry_count, size_bytes=4):
    with redis.pipeline() as pipeline:
        for label, score in rng.integers(2, 6, (entry_count, 2)).tolist():
            record = OutlierRecord(
                1, "job", 0, None, label, 0, score, "", "", (size_bytes,), "uint8"
            )
            pipeline.xadd(
                STREAM, {"outlier": msgspec.json.encode(record), "pixels": bytes(size_bytes)}
            )
        pipeline.execute()


def test_the_index_tracks_additions_trims_and_deletions(queue, redis):
    index, rng = OutlierIndex(queue), np.random.default_rng(0)
    changes = [
        lambda: add_outliers(redis, rng, rng.choice([1, 40, 2500])),
        lambda: add_outliers(redis, rng, 40, size_bytes=200_000),
        lambda: redis.xtrim(STREAM, int(rng.integers(60)), approximate=False),
        lambda: [
            redis.xdel(STREAM, entry_id) for entry_id, _ in redis.xrange(STREAM, count=9)[3::2]
        ],
        lambda: [redis.xdel(STREAM, entry_id) for entry_id, _ in redis.xrevrange(STREAM, count=1)],
        lambda: redis.delete(STREAM),
    ]
    for _ in range(40):
        for change in rng.choice(changes, 2, p=[0.4, 0.1, 0.15, 0.15, 0.1, 0.1]):
            change()
        stored = [
            (entry_id.decode(), msgspec.json.decode(fields[b"outlier"]))
            for entry_id, fields in redis.xrevrange(STREAM)
        ]
        snapshot = index.read_snapshot()
        entries = index.fetch_entries(sort_rows(snapshot.rows, "newest"), with_pixels=False)
        assert [entry.id for entry in entries] == [entry_id for entry_id, _ in stored]
        assert len(snapshot.rows) == len(stored)

        class_entries = [pair for pair in stored if pair[1]["label"] == 3]
        rows = sort_rows(snapshot.filter_rows("3"), "score")
        expected_ids = [
            entry_id for entry_id, _ in sorted(class_entries, key=lambda pair: -pair[1]["score"])
        ]
        assert [entry.id for entry in index.fetch_entries(rows, with_pixels=True)] == expected_ids
        for row_index, (number, score, _) in list(enumerate(rows.tolist()))[::50]:
            assert find_cursor_index(rows, "score", number, score) == row_index
