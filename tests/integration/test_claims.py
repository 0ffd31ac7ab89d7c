"""The claim and commit scripts, called directly."""

import time

import pytest
from rq.job import Job

from oddsift import JobFailedError, SetupError
from oddsift.runtime.cost import measure_row_seconds
from oddsift_cli.processes import start_redis
from oddsift_worker.claims import ClaimManager
from oddsift_worker.limits import get_claim_limits
from support import compute_outcomes, expire_leases


def test_repeated_commit_writes_once(client, claim_manager, redis, detector, clothes):
    job_id = client.submit(clothes)
    claim = claim_manager.claim_jobs(detector.version)
    outcomes = compute_outcomes(claim, detector)
    assert (
        claim_manager.commit_outcomes(claim, "", outcomes, 0)
        == claim_manager.commit_outcomes(claim, "", outcomes, 0)
        == set()
    )
    assert client.status().outliers == client.result(job_id).outlier.sum()
    assert redis.xlen(f"rq:results:{job_id}") == 1
    assert not redis.hexists(f"rq:job:{job_id}", "pixels")


def test_released_jobs_keep_their_queue_order(client, claim_manager, redis, detector, digits):
    job_ids = client.submit_many([digits[:3000]] * 7)
    job_counts = [len(claim_manager.claim_jobs(detector.version).jobs) for _ in range(2)]
    assert (job_counts, claim_manager.renew_leases()) == ([3, 3], 0)
    claim_manager.release_claims()
    assert [job_id.decode() for job_id in redis.lrange("rq:queue:oddsift", 0, -1)] == job_ids
    assert client.status().started == 0


def test_job_removed_during_scoring_stays_removed(client, claim_manager, redis, detector, clothes):
    deleted_id, canceled_id = client.submit_many([clothes] * 2)
    claim = claim_manager.claim_jobs(detector.version)
    Job.fetch(deleted_id, redis).delete()
    Job.fetch(canceled_id, redis).cancel()
    assert len(claim_manager.commit_outcomes(claim, "", compute_outcomes(claim, detector), 0)) == 2
    assert not redis.exists(f"rq:job:{deleted_id}")
    assert (client.status().started, client.status().outliers) == (0, 0)
    with pytest.raises(JobFailedError, match="canceled"):
        client.result(canceled_id)


@pytest.fixture
def run_after_claim_script(queue, monkeypatch):
    """Run an action once, between the claim script and the fetch of a large job's pixels."""

    def register_action(action):
        run_script, actions = queue.run_script, [action]

        def run_script_then_action(script, *arguments):
            reply = run_script(script, *arguments)
            if script == "claim" and actions:
                actions.pop()()
            return reply

        monkeypatch.setattr(queue, "run_script", run_script_then_action)

    return register_action


def test_large_job_deleted_during_the_claim_affects_no_other_job(
    client, claim_manager, redis, detector, digits, run_after_claim_script
):
    deleted_id, overwritten_id, intact_id = client.submit_many([digits[:500]] * 3)
    run_after_claim_script(
        lambda: (redis.delete(f"rq:job:{deleted_id}"), redis.set(f"rq:job:{overwritten_id}", 1))
    )
    claim = claim_manager.claim_jobs(detector.version)
    lost_ids = claim_manager.commit_outcomes(claim, "", compute_outcomes(claim, detector), 0)
    assert lost_ids == {deleted_id.encode(), overwritten_id.encode()}
    assert len(client.result(intact_id)) == 500


def test_denied_pixel_fetch_does_not_fail_the_job(
    client, claim_manager, drain_jobs, redis, detector, digits, run_after_claim_script
):
    job_id = client.submit(digits)
    run_after_claim_script(lambda: redis.execute_command("ACL SETUSER default -hget"))
    with pytest.raises(SetupError, match="refused access"):
        claim_manager.claim_jobs(detector.version)
    redis.execute_command("ACL SETUSER default +hget")
    drain_jobs()
    assert len(client.result(job_id, timeout=0)) == len(digits)


def test_claim_holds_fewer_float_rows_than_uint8_rows(client, claim_manager, detector, digits):
    client.submit_many([digits[:1000] / 255] * 3 + [digits[:1000]] * 10)
    assert [len(claim_manager.claim_jobs(detector.version).jobs) for _ in range(2)] == [3, 9]


def test_mnist_model_claims_8192_images_on_a_cpu(detector):
    limits = get_claim_limits("cpu", thread_count=1)
    row_seconds = measure_row_seconds(detector)
    sizes = limits.compute_sizes(detector.manifest.input, detector.max_batch_rows, row_seconds)
    assert sizes.claim_bytes == 8192 * 784


def test_wait_for_jobs_blocks_only_on_an_empty_queue_and_claims_nothing(
    client, claim_manager, redis, digits
):
    started_at = time.monotonic()
    claim_manager.wait_for_jobs(0.1)
    assert time.monotonic() - started_at >= 0.1
    job_ids = client.submit_many(digits[:2])
    claim_manager.wait_for_jobs(60)
    assert time.monotonic() - started_at < 5
    assert [job_id.decode() for job_id in redis.lrange("rq:queue:oddsift", 0, -1)] == job_ids


def test_lease_expires_only_if_it_is_not_renewed(
    client, claim_manager, queue, detector, digits, monkeypatch
):
    monkeypatch.setattr("oddsift_worker.claims.LEASE_SECONDS", 1)
    other_claims = ClaimManager(queue, "other", "rq:worker:other", result_ttl=60)
    client.submit(digits[0])
    claim_manager.claim_jobs(detector.version)
    for _ in range(6):
        time.sleep(0.25)
        assert (claim_manager.renew_leases(), other_claims.renew_leases()) == (0, 0)
    time.sleep(1.1)
    assert other_claims.renew_leases() == client.status().queued == 1


def test_commit_after_the_job_is_reclaimed_writes_nothing(
    client, claim_manager, queue, redis, detector, clothes
):
    job_id = client.submit(clothes)
    expired_claim = claim_manager.claim_jobs(detector.version)
    expire_leases(redis)
    other_claims = ClaimManager(queue, "other", "rq:worker:other", result_ttl=60)
    other_claims.renew_leases()
    current_claim = other_claims.claim_jobs(detector.version)
    outcomes = compute_outcomes(expired_claim, detector)
    assert claim_manager.commit_outcomes(expired_claim, "", outcomes, 0) == {job_id.encode()}
    assert (client.status().started, client.status().outliers) == (1, 0)
    assert other_claims.commit_outcomes(current_claim, "", outcomes, 0) == set()


@pytest.fixture
def simulate_crash(queue, redis):
    """Simulate a crash of every worker that holds a claim."""

    def expire_and_requeue():
        expire_leases(redis)
        ClaimManager(queue, "survivor", "rq:worker:survivor", result_ttl=60).renew_leases()

    return expire_and_requeue


def test_crashes_shrink_suspect_claims_and_count_only_for_a_single_job(
    client, claim_manager, simulate_crash, drain_jobs, detector, digits
):
    first_id, *other_ids = client.submit_many(digits[:100])
    job_counts = []
    for _ in range(5):
        job_counts.append(len(claim_manager.claim_jobs(detector.version).jobs))
        simulate_crash()
    assert job_counts == [100, 32, 1, 1, 1]
    drain_jobs()
    with pytest.raises(JobFailedError, match=r"crashed its worker 3 times.*stopped answering"):
        client.result(first_id)
    assert [len(client.result(job_id)) for job_id in other_ids] == [1] * 99


def test_job_survives_one_crash_fewer_than_the_limit(
    client, claim_manager, simulate_crash, drain_jobs, detector, digits
):
    job_id = client.submit(digits[0])
    for _ in range(3):  # The first crash doesn't count, since the job was not yet isolated.
        claim_manager.claim_jobs(detector.version)
        simulate_crash()
    for _ in range(5):
        claim_manager.claim_jobs(detector.version)
        claim_manager.release_claims()
    drain_jobs()
    assert len(client.result(job_id)) == 1


def test_suspect_jobs_never_overlap_with_other_jobs(
    client, claim_manager, simulate_crash, detector, digits
):
    suspect_id = client.submit(digits[0])
    claim_manager.claim_jobs(detector.version)
    client.submit(digits[0])
    simulate_crash()
    assert claim_manager.claim_jobs(detector.version, allow_suspects=False).jobs == []
    claim = claim_manager.claim_jobs(detector.version)
    assert (claim.is_suspect, [job.id for job in claim.jobs]) == (True, [suspect_id.encode()])


def test_lease_that_expires_during_a_redis_outage_marks_no_job_suspect(
    redis_server, client, claim_manager, simulate_crash, redis, detector, digits
):
    job_id = client.submit(digits[0])
    claim_manager.claim_jobs(detector.version)
    redis_server.server.process.kill()
    time.sleep(2.1)
    with start_redis(redis_server.socket.parent):
        simulate_crash()
        assert redis.hmget(f"rq:job:{job_id}", "status", "suspect") == [b"queued", None]
