"""`oddsift web` as a real process: its page in Chromium, its metrics, and its access control."""

import base64
import csv
import io
import re
import signal
import socket
import time
from contextlib import ExitStack
from urllib.error import HTTPError
from urllib.parse import urlsplit

import numpy as np
import pytest
from PIL import Image
from playwright.sync_api import expect

from oddsift import Client, Detector
from oddsift.queue.connection import RedisQueue
from oddsift.queue.models import publish_model
from oddsift_cli.processes import build_queue_command, start_process, start_redis, start_web_server
from oddsift_trainer.train import train_model
from support import (
    INJECTION_TEXT,
    QUEUE,
    fetch_url,
    find_free_port,
    generate_blobs,
    generate_parts,
    read_metric,
    run_oddsift,
    wait_until,
)

expect.set_options(timeout=20_000)
FORMULA = '=HYPERLINK("x"),\n;@y'


@pytest.fixture
def start_web(redis_server, tmp_path):
    log = tmp_path / "web.log"
    with ExitStack() as stack:

        def start_and_get_url(*options, url=redis_server.url):
            return stack.enter_context(start_web_server(url, QUEUE, log, *options))

        yield start_and_get_url
    assert "Traceback" not in log.read_text()


@pytest.fixture
def page(browser):
    """Fails the test if the page sends a request to another host, or a script raises an error."""
    browser_page, hosts, errors = browser.new_page(), set(), []
    browser_page.on("request", lambda request: hosts.add(urlsplit(request.url).hostname))
    browser_page.on("pageerror", errors.append)
    yield browser_page
    browser_page.close()
    assert (hosts - {None}, errors) == ({"127.0.0.1"}, [])


def get_sources(page):
    return page.locator(".source").all_text_contents()


def decode_card_image(card, caption):
    uri = card.get_by_alt_text(caption, exact=True).get_attribute("src")
    return np.asarray(Image.open(io.BytesIO(base64.b64decode(uri.partition(",")[2]))))


def wait_for_navigation(page, action):
    with page.expect_navigation():
        action()


def fetch_error_status(url, *password, **headers):
    with pytest.raises(HTTPError) as error:
        fetch_url(url, *password, **headers)
    return error.value.code


def test_outliers_are_filtered_sorted_paged_and_downloaded(
    client, drain_jobs, start_web, page, detector, clothes, digits, redis
):
    images = np.concatenate([clothes, digits[:300]])
    names = np.array([f"scan-{index}.png" for index in range(len(images))])
    client.submit(images, sources=names.tolist())
    drain_jobs()
    verdicts, aof_size = detector.score(images), redis.info("persistence")["aof_current_size"]
    newest = np.flatnonzero(verdicts.outlier)[::-1]
    highest = newest[np.argsort(-verdicts.score[newest], kind="stable")]

    page.goto(start_web())
    assert get_sources(page) == names[newest[:48]].tolist()
    card, newest_index = page.locator("article").first, newest[0]
    explanation = detector.explain(images[newest_index])
    np.testing.assert_array_equal(decode_card_image(card, "image"), images[newest_index])
    np.testing.assert_allclose(
        decode_card_image(card, "reconstruction"), explanation.reconstruction[0] * 255, atol=1
    )
    red, green, _ = np.moveaxis(
        decode_card_image(card, "anomaly map")[1::3, 1::3].astype(int), 2, 0
    )
    is_tinted, error = red > green, explanation.error[0]
    assert error[is_tinted].mean() > 2 * error[~is_tinted].mean()
    assert card.locator("h2 > span").all_text_contents() == [
        f"{verdicts.score[newest_index]:.2f}",
        f"class {verdicts.label[newest_index]}",
        verdicts.reason[newest_index].replace("_", " "),
    ]

    wait_for_navigation(page, lambda: page.get_by_label("Sort").select_option("score"))
    assert get_sources(page) == names[highest[:48]].tolist()
    wait_for_navigation(page, page.get_by_text("Lower").first.click)
    assert get_sources(page) == names[highest[48:96]].tolist()
    expect(page.locator(".page-range").first).to_have_text(f"49\u201396 of {len(newest)}")
    wait_for_navigation(page, page.get_by_text("Higher").first.click)
    assert get_sources(page) == names[highest[:48]].tolist()

    label = verdicts.label[highest[0]]
    class_indices = highest[verdicts.label[highest] == label]
    wait_for_navigation(page, lambda: page.get_by_label("Class").select_option(str(label)))
    assert get_sources(page) == names[class_indices[:48]].tolist()
    with page.expect_download() as download:
        page.get_by_text("Download CSV").click()
    rows = list(csv.DictReader(io.StringIO(download.value.path().read_text("utf-8-sig"))))
    assert [(row["source"], int(row["index"]), float(row["score"])) for row in rows] == [
        (names[index], index, verdicts.score[index]) for index in class_indices
    ]
    assert redis.info("persistence")["aof_current_size"] == aof_size

    # New outliers are announced, and don't shift the pagination.
    wait_for_navigation(page, lambda: page.get_by_label("Class").select_option(""))
    client.submit(clothes[::-1])
    drain_jobs()
    expect(page.locator("#throughput")).to_have_text(re.compile("^[1-9]"))
    expect(page.locator(".new-outliers")).to_have_text(f"Show {verdicts.outlier[:200].sum()} new")
    expect(page.locator("#anomaly-rate")).to_have_text(f"{verdicts.outlier[:200].mean():.1%}")
    wait_for_navigation(page, page.get_by_text("Lower").first.click)
    assert get_sources(page)[0] == names[highest[48]]


def test_each_card_uses_the_model_that_flagged_it_and_names_are_escaped(
    client, queue, drain_jobs, start_web, page, redis, detector, color_model, table_model, clothes
):
    images, classes = generate_blobs(600, seed=0)
    deleted_model = train_model(
        images, np.where(classes, INJECTION_TEXT, FORMULA), epochs=5, device="cpu"
    )
    outlier_row = generate_parts(1, seed=1)[0] + [0, 0, 1]
    stripes = np.indices((1, 8, 12, 3))[1] % 2 * 1.0
    client.submit(clothes[1], sources="digit")
    drain_jobs()
    for model, batch in (
        (deleted_model, (np.ones((2, 6, 6)), [INJECTION_TEXT, FORMULA], [INJECTION_TEXT, FORMULA])),
        (color_model, (stripes, None, ["color"])),
        (table_model, (outlier_row, None, ["row"])),
    ):
        publish_model(queue, model)
        client.submit(*batch)
        drain_jobs(Detector(model, "cpu"))
    redis.xadd("oddsift:oddsift:outliers", {"outlier": '{"format": 2}'})
    redis.delete(f"oddsift:oddsift:model:{deleted_model.manifest.version}")

    page.set_viewport_size({"width": 360, "height": 700})
    page.goto(url := start_web())
    assert get_sources(page) == [
        "row",
        "color",
        FORMULA.replace("\n", r"\n"),
        INJECTION_TEXT,
        "digit",
    ]
    row_card, color_card, _, fallback_card, digit_card = page.locator("article").all()
    name, value, reconstructed, _ = row_card.locator("tr").nth(1).locator("td").all_text_contents()
    expected = Detector(table_model, "cpu").explain(outlier_row).reconstruction[0, 2]
    assert (name, float(value)) == ("clock rate", pytest.approx(outlier_row[0, 2], abs=0.01))
    assert float(reconstructed) == pytest.approx(expected, abs=0.01) != float(value)
    for card, explanation in (
        (color_card, Detector(color_model, "cpu").explain(stripes)),
        (digit_card, detector.explain(clothes[1])),
    ):
        np.testing.assert_allclose(
            decode_card_image(card, "reconstruction"), explanation.reconstruction[0] * 255, atol=1
        )
    expect(fallback_card).to_contain_text("is missing from Redis")
    assert decode_card_image(fallback_card, "image").min() == 255
    expect(page.locator("main .notice")).to_contain_text("1 stored entries are omitted")
    assert page.evaluate("[...document.images].every(image => image.naturalWidth)")
    assert page.evaluate("document.documentElement.scrollWidth <= innerWidth")

    wait_for_navigation(page, lambda: page.get_by_label("Class").select_option(INJECTION_TEXT))
    assert get_sources(page) == [INJECTION_TEXT]
    rows = list(csv.DictReader(io.StringIO(fetch_url(f"{url}outliers.csv"))))
    assert rows[2]["source"] == rows[2]["label"] == "'=HYPERLINK(\"x\"),\n;'@y"
    assert rows[3]["source"] == INJECTION_TEXT
    assert "Nothing in this class" in fetch_url(f"{url}?class=%3Cb%3E")
    assert "1\u20135 of 5" in fetch_url(f"{url}?start=1")
    for query in ("sort=up", "start=-1", "start=1e99", "score=nan"):
        assert fetch_error_status(f"{url}?{query}") == 400


def test_the_page_updates_as_redis_starts_stores_an_outlier_and_hangs(
    redis_server, start_web, start_worker, page, model, clothes
):
    (directory := redis_server.socket.parent / "delayed").mkdir()
    page.goto(url := start_web(url=f"unix://:secret@{directory}/redis.sock"))
    expect(page.get_by_role("alert")).to_contain_text("Redis is down")
    assert "secret" not in page.content()
    assert read_metric(f"{url}metrics", "oddsift_redis_up") == [0]
    assert read_metric(f"{url}metrics", "oddsift_queue_depth") == []

    with start_redis(directory) as delayed_redis:
        RedisQueue(delayed_redis.url, QUEUE).redis.config_set("requirepass", "secret")
        redis_url = delayed_redis.url.replace("//", "//:secret@", 1)
        expect(page.locator("#empty-state")).to_contain_text("Nothing yet")
        expect(page.locator("#live")).to_contain_text("No worker is running")
        publish_model(RedisQueue(redis_url, QUEUE), model)
        Client(redis_url).submit(clothes[1], sources="first")
        start_worker(url=redis_url)
        expect(page.locator(".source")).to_have_text("first")

        delayed_redis.server.process.send_signal(signal.SIGSTOP)
        expect(page.get_by_role("alert")).to_contain_text("Redis is down")
        delayed_redis.server.process.send_signal(signal.SIGCONT)
        expect(page.locator(".metrics")).to_be_visible()


def test_metrics_only_serves_queue_metrics_without_writes_or_images(
    client, claim_manager, drain_jobs, start_web, redis, model, detector, clothes
):
    client.submit(clothes)
    redis.hset(f"rq:job:{client.submit(clothes)}", "labels", "[12]")
    drain_jobs()
    next(outliers := client.outliers('a "group"', timeout=0)).ack()
    outliers.close()
    client.submit(clothes)
    claim_manager.claim_jobs(detector.version)
    start_time = time.time()
    client.submit_many([clothes] * 3)
    aof_size, root_url = redis.info("persistence")["aof_current_size"], start_web("--metrics-only")
    url = f"{root_url}metrics"

    expected = {"queue_depth": 3, "started_jobs": 1, "failed_jobs": 1, "workers": 0, "redis_up": 1}
    for name, value in expected.items():
        assert read_metric(url, f"oddsift_{name}", queue=QUEUE) == [value], name
    assert 0.1 < read_metric(url, "oddsift_oldest_job_age_seconds")[0] < time.time() - start_time
    outlier_count = detector.score(clothes).outlier.sum()
    assert read_metric(url, "oddsift_consumer_lag_outliers", group='a "group"') == [
        outlier_count - 1
    ]
    assert read_metric(url, "oddsift_published_model_info", version=model.manifest.version) == [1]
    assert (client.status().images_scored, client.status().images_flagged) == (200, outlier_count)
    for path in ("", "live", "outliers.csv"):
        assert fetch_error_status(root_url + path) == 404
    assert redis.info("persistence")["aof_current_size"] == aof_size


def test_without_a_password_it_serves_only_loopback_hosts(redis_server, tmp_path):
    port, log = find_free_port(), tmp_path / "web.log"
    url = f"http://127.0.0.1:{port}/"
    command = build_queue_command("web", redis_server.url, QUEUE, "--port", str(port))
    with start_process(command, log) as web:
        web.wait_until_ready(lambda: f"served at {url}\n" in log.read_text())
        for host_header in ("localhost:1", "[::1]:1"):
            assert "Nothing yet" in fetch_url(url, Host=host_header)
        for host_header in ("rebound.example", "127.0.0.1.example", "[::1"):
            assert fetch_error_status(url, Host=host_header) in (400, 403)
        result = run_oddsift("web", "--port", port, "--redis", redis_server.url, status=1)
        assert "Address already in use; choose another" in result.stderr
    assert "Traceback" not in log.read_text()
    for host in ("0.0.0.0", "::", "0"):
        options = ("--host", host, "--password", "", "--redis", redis_server.url)
        assert "set ODDSIFT_WEB_PASSWORD" in run_oddsift("web", *options, status=1).stderr


def test_with_an_inherited_socket_the_host_option_allows_no_host_header(start_web):
    url = start_web("--host", "rebound.example")
    assert "Nothing yet" in fetch_url(url)
    assert fetch_error_status(url, Host="rebound.example") == 403


@pytest.mark.parametrize(
    ("family", "socket_type", "cause"),
    [
        # An unbound socket has the wildcard address, so listening would expose it.
        (socket.AF_INET, socket.SOCK_STREAM, "set ODDSIFT_WEB_PASSWORD"),
        (socket.AF_INET, socket.SOCK_DGRAM, "is not a TCP socket"),
        (socket.AF_UNIX, socket.SOCK_STREAM, "is not a TCP socket"),
    ],
)
def test_an_inherited_socket_must_be_tcp_on_loopback(
    redis_server, tmp_path, family, socket_type, cause
):
    with socket.socket(family, socket_type) as inherited:
        command = build_queue_command(
            "web", redis_server.url, QUEUE, f"--socket-fd={inherited.fileno()}"
        )
        with start_process(command, tmp_path / "web.log", [inherited.fileno()]) as web:
            assert web.process.wait(30) == 1
    assert cause in web.log.read_text()


def test_a_closed_socket_descriptor_is_rejected(redis_server):
    result = run_oddsift("web", "--socket-fd", 999, "--redis", redis_server.url, status=1)
    assert "--socket-fd 999 is not a TCP socket" in result.stderr


def test_a_password_protects_every_route(start_web, browser, monkeypatch):
    monkeypatch.setenv("ODDSIFT_WEB_PASSWORD", password := "bl\xe5:b\xe6r")
    url = start_web()
    for path in ("", "live", "outliers.csv", "metrics", "static/page.js"):
        assert (
            fetch_error_status(url + path) == fetch_error_status(url + path, password[:-1]) == 401
        )
        assert fetch_url(url + path, password, Host="proxy.example")
    assert (
        fetch_error_status(url, Authorization="Bearer x")
        == fetch_error_status(url, Authorization="Basic !")
        == 401
    )
    with browser.new_page(http_credentials={"username": "me", "password": password}) as page:
        page.goto(url)
        wait_until(lambda: page.locator("#throughput").text_content() == "0")
