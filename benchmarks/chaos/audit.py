"""Compares the state of Redis after a chaos run with the jobs that were submitted."""

import json
from collections import Counter

import numpy as np

from oddsift import JobFailedError


def read_stream(redis, key):
    start_id = "-"
    while entries := redis.xrange(key, start_id, count=10_000):
        yield from entries
        start_id = b"(" + entries[-1][0]


def audit_jobs(redis, keys, jobs, delivered_ids, expected_verdicts, images):
    """Return the count of each kind of violation, and the expected number of outliers.

    `expected_verdicts` maps `(model version, is_labeled)` to the verdicts for all of `images`.
    """
    violations = Counter({"lost": 0, "duplicated": 0, "incorrect": 0, "valid jobs failed": 0})
    expected_outliers = {}
    for job in jobs:
        if job.verdicts is None:
            has_failed = isinstance(job.error, JobFailedError)
            violations["valid jobs failed" if has_failed else "lost"] += 1
            continue
        expected = expected_verdicts[job.verdicts.model, job.is_labeled]
        violations["incorrect"] += not all(
            np.array_equal(getattr(job.verdicts, name), getattr(expected, name)[job.image_indices])
            for name in ("label", "mse", "score", "reason")
        )
        if not job.is_result_deleted:
            result_count = redis.xlen(keys.result_prefix + job.job_id)
            violations["lost"] += result_count == 0
            violations["duplicated"] += result_count > 1
        for index in np.flatnonzero(job.verdicts.outlier).tolist():
            pixels = images[job.image_indices[index]].tobytes()
            score = job.verdicts.score.item(index)
            expected_outliers[job.job_id, index] = (job.verdicts.model, score, pixels)

    stream_keys = set()
    for entry_id, fields in read_stream(redis, keys.outliers):
        record = json.loads(fields[b"outlier"])
        outlier_key = (record["job_id"], record["index"])
        actual = (record["model"], record["score"], fields[b"pixels"])
        violations["duplicated"] += outlier_key in stream_keys
        violations["incorrect"] += expected_outliers.get(outlier_key) != actual
        violations["lost"] += entry_id.decode() not in delivered_ids
        stream_keys.add(outlier_key)
    violations["lost"] += len(expected_outliers.keys() - stream_keys)
    # Every job has ended, so an extra finished job is a duplicate, and a pending one is lost.
    retained_count = sum(job.verdicts is not None and not job.is_result_deleted for job in jobs)
    violations["duplicated"] += max(redis.zcard(keys.finished) - retained_count, 0)
    violations["lost"] += redis.llen(keys.waiting) + redis.zcard(keys.started)
    return violations, len(expected_outliers)
