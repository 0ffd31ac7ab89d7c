"""A worker's Prometheus metrics."""

import shutil
from functools import partial
from urllib.parse import urlsplit

import numpy as np
import pytest
import yaml

from oddsift import Batch
from oddsift_cli.processes import start_process
from support import (
    ROOT,
    find_free_port,
    query_prometheus,
    read_doc_examples,
    read_metric,
    require_dependency,
    run_oddsift,
    wait_until,
)


def test_counters_start_at_zero_for_every_class(worker, model):
    url = worker.metrics_url
    assert urlsplit(url).hostname == "127.0.0.1"
    version = model.manifest.version
    wait_until(lambda: read_metric(url, "oddsift_model_info", version=version, device="cpu") == [1])
    assert read_metric(url, "oddsift_images_scored_total", queue="oddsift") == [0] * 10
    assert read_metric(url, "oddsift_outliers_total", queue="oddsift") == [0] * 10
    assert read_metric(url, "oddsift_jobs_total", queue="oddsift") == [0] * 3


def test_histograms_match_the_submitted_jobs(client, start_worker, redis, detector, digits):
    client.submit_many([digits[:1], digits[1:]])
    redis.hset(f"rq:job:{client.submit(digits[0])}", "labels", "[12]")
    url = start_worker().metrics_url
    wait_until(lambda: read_metric(url, "oddsift_jobs_total", outcome="finished") == [2])
    assert read_metric(url, "oddsift_jobs_total", outcome="failed") == [1]

    scores = detector.score(digits).score
    for bound in ("0.5", "1.0", "+Inf"):
        assert read_metric(url, "oddsift_score_bucket", le=bound) == [
            (scores <= float(bound)).sum()
        ]
    assert read_metric(url, "oddsift_score_sum") == [pytest.approx(scores.sum())]
    assert read_metric(url, "oddsift_expected_score_count") == [len(digits)]
    assert read_metric(url, "oddsift_expected_score_sum") == [pytest.approx(scores.sum(), rel=0.1)]
    assert read_metric(url, "oddsift_job_size_images_bucket", le="1.0") == [1]
    assert read_metric(url, "oddsift_batch_size_images_sum") == [len(digits)]
    # The jobs waited for the worker to start.
    assert read_metric(url, "oddsift_queue_wait_seconds_bucket", le="0.1") == [0]
    assert read_metric(url, "oddsift_queue_wait_seconds_bucket", le="60.0") == [3]
    assert read_metric(url, "oddsift_scoring_seconds_count") == [1]


def test_resubmitted_job_is_counted_once(client, worker, clothes):
    for _ in range(2):
        (verdicts,) = client.stream([Batch(clothes, job_id="form-1")])
    read_values = partial(read_metric, worker.metrics_url)
    client.submit(clothes[:0])  # Claims are counted in order, so this job is a sentinel.
    wait_until(lambda: read_values("oddsift_job_size_images_bucket", le="1.0") == [1])
    assert sum(read_values("oddsift_images_scored_total")) == len(clothes)
    assert sum(read_values("oddsift_outliers_total")) == verdicts.outlier.sum()
    assert read_values("oddsift_score_count") == [len(clothes)]
    wait_until(lambda: read_values("oddsift_jobs_total", outcome="finished") == [2])


def test_default_metrics_port_is_probed_but_an_explicit_port_must_be_free(
    redis_server, worker, start_worker
):
    assert start_worker().metrics_url != worker.metrics_url
    port = urlsplit(worker.metrics_url).port
    process = run_oddsift("worker", "--redis", redis_server.url, "--metrics-port", port, status=1)
    assert f"can't serve metrics on 127.0.0.1:{port}" in process.stderr


def test_prometheus_sums_the_metrics_of_two_workers(
    client, worker, start_worker, digits, clothes, tmp_path
):
    require_dependency(shutil.which("prometheus"), "prometheus on PATH")
    config = yaml.safe_load(read_doc_examples("docs/monitoring.md", "yaml")[0])
    config["global"] = {"scrape_interval": "500ms"}
    del config["scrape_configs"][1]
    config["rule_files"] = [str(ROOT / name) for name in config["rule_files"]]
    config["scrape_configs"][0]["static_configs"][0]["targets"] = [
        urlsplit(target.metrics_url).netloc for target in (worker, start_worker())
    ]
    (tmp_path / "prometheus.yml").write_text(yaml.safe_dump(config))
    address = f"127.0.0.1:{find_free_port()}"
    command = [
        "prometheus",
        f"--config.file={tmp_path}/prometheus.yml",
        f"--storage.tsdb.path={tmp_path}/data",
        f"--web.listen-address={address}",
    ]

    run_query = partial(query_prometheus, address)
    with start_process(command, tmp_path / "prometheus.log"):
        wait_until(lambda: run_query("count(oddsift_outliers_total)") == [20], timeout=40)
        outlier_mask = np.concatenate(
            [verdicts.outlier for verdicts in client.stream([digits, clothes] * 20)]
        )
        wait_until(lambda: run_query("sum(oddsift_images_scored_total)") == [len(outlier_mask)])
        assert run_query("sum(oddsift_outliers_total)") == [outlier_mask.sum()]
        (anomaly_rate_query,) = read_doc_examples("docs/monitoring.md", "promql")
        assert run_query(anomaly_rate_query) == [pytest.approx(outlier_mask.mean(), rel=0.3)]
