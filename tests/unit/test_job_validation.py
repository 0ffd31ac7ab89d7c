"""Validation of the metadata fields in a job's hash."""

from hypothesis import given
from hypothesis import strategies as st
from rq.job import Job

from oddsift import InputError
from oddsift_worker.validation import validate_job_fields

RQ_FIELDS = ["timeout", "ttl", "status", "origin", "ended_at", "webhooks", "deaths", "retries_left"]


@given(st.dictionaries(st.sampled_from(RQ_FIELDS), st.binary(max_size=4) | st.just(b"7")))
def test_rq_can_parse_any_hash_that_passes_validation(fields):
    try:
        validate_job_fields(
            [part for name, value in fields.items() for part in (name.encode(), value)]
        )
    except InputError:
        return
    Job("id", connection=object()).restore({**fields, "data": b""})
