"""The Lua scripts' timestamps, shared field list and error codes."""

from datetime import UTC, datetime
from importlib import resources

import pytest
from hypothesis import HealthCheck, example, given, settings
from hypothesis import strategies as st
from redis import ResponseError

from oddsift.errors import InputError, JobIdConflictError
from oddsift.queue.connection import RedisQueue

HEADER = '{"format":1,"shape":[1],"dtype":"uint8"}'


@settings(max_examples=500, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(st.datetimes(datetime(1970, 1, 1), datetime(2400, 12, 31)))
@example(datetime(2028, 2, 29, 23, 59, 59, 999999))
@example(datetime(2028, 3, 1))
@example(datetime(2100, 3, 1))
@example(datetime(2027, 12, 31, 23, 59, 59))
def test_script_timestamps_have_rq_format(redis, time):
    library = resources.files("oddsift.queue").joinpath("lua/lib/common.lua").read_text()
    script = library.replace("redis.call('TIME')", "ARGV") + "return select(2, get_time())"
    seconds = int(time.replace(tzinfo=UTC, microsecond=0).timestamp())
    timestamp = redis.eval(script, 0, seconds, time.microsecond)
    assert timestamp.decode() == time.strftime("%Y-%m-%dT%H:%M:%S.%fZ")


def test_claim_returns_other_fields_only_for_a_modified_job(queue, redis):
    for job_id, options in {"plain": "{}", "ttl": '{"result_ttl":60}', "modified": "{}"}.items():
        queue.run_script("enqueue", options, job_id, HEADER, "", "", "a")
    redis.hset("rq:job:modified", "timeout", 5)
    *_, jobs = queue.run_script("claim", "tester", "", 1, 10, 1 << 20, 10, 3)
    has_other_fields = {job_id: bool(other_fields) for job_id, *_, other_fields in jobs}
    assert has_other_fields == {b"plain": False, b"ttl": False, b"modified": True}


def test_id_conflict_keeps_the_documented_prefix_and_has_its_own_code(redis_server, queue, redis):
    queue.run_script("enqueue", "id", HEADER, "", "", "a")
    with pytest.raises(ResponseError, match=r"^REFUSED ID_CONFLICT the job id id is already taken"):
        redis.eval(queue.get_script_source("enqueue"), 0, "id", HEADER, "", "", "b")
    for target_queue in (queue, RedisQueue(redis_server.url, "other")):
        with pytest.raises(JobIdConflictError, match=r"^the job id id is already taken"):
            target_queue.run_script("enqueue", "id", HEADER, "", "", "b")


def test_error_type_does_not_depend_on_the_message_text(queue):
    with pytest.raises(InputError, match=" is already taken ") as error:
        queue.run_script("enqueue", '{"x is already taken ":1}', "id", HEADER, "", "", "a")
    assert error.type is InputError
