"""The Compose stack: its merged configuration, and its services as local processes."""

import json
import math
import re
import shutil
import stat
import subprocess
from functools import partial

import numpy as np
import pytest
import yaml

from local_stack import LocalStack, resolve_compose_config
from oddsift import Client
from oddsift.queue.connection import RedisQueue
from support import ROOT, fetch_url, query_prometheus, require_dependency, wait_until


def write_passwords(path):
    subprocess.run(["sh", ROOT / "scripts" / "write-passwords", path], check=True)
    return dict(line.split("=", 1) for line in path.read_text().splitlines())


def test_passwords_are_random_private_untracked_and_preserved(tmp_path):
    (tmp_path / "existing").write_text("WEB_PASSWORD=custom\nREDIS_PASSWORD=\nWORKERS=3")
    generated, merged = write_passwords(tmp_path / "new"), write_passwords(tmp_path / "existing")
    assert (merged.pop("WEB_PASSWORD"), merged.pop("WORKERS")) == ("custom", "3")
    passwords = {*generated.values(), *merged.values()}
    assert sum(len(password) == 40 for password in passwords) == 5
    assert write_passwords(tmp_path / "new") == generated
    assert stat.S_IMODE((tmp_path / "new").stat().st_mode) == 0o600
    assert "/.env" in (ROOT / ".gitignore").read_text().split()


@pytest.mark.parametrize("missing", ["REDIS_PASSWORD", "WEB_PASSWORD", "GRAFANA_PASSWORD"])
def test_no_password_has_a_default(tmp_path, missing):
    passwords = write_passwords(env := tmp_path / "env") | {missing: ""}
    env.write_text("".join(f"{name}={value}\n" for name, value in passwords.items()))
    result = resolve_compose_config(env, check=False)
    assert result.returncode
    assert missing in result.stderr


@pytest.mark.parametrize("overrides", [(), ("docker-compose.gpu.yml",)])
def test_the_merged_configuration_is_private_and_pinned(tmp_path, overrides):
    write_passwords(tmp_path / "env")
    services = resolve_compose_config(tmp_path / "env", *overrides)
    ports = [port for service in services.values() for port in service.get("ports", ())]
    assert [port["host_ip"] for port in ports] == ["127.0.0.1"] * 4

    dockerfile = (ROOT / "deploy" / "Dockerfile").read_text()
    images = [service["image"] for service in services.values() if "build" not in service]
    for image in images + re.findall(r"(?m)^FROM (\S+)", dockerfile):
        assert re.search(r":v?\d+\.\d+\.\d+", image)
    assert int(re.findall(r"(?m)^USER (\d+)", dockerfile)[-1]) > 0
    included_paths = re.findall(r"(?m)^!(.*)", (ROOT / ".dockerignore").read_text())
    assert " ".join(re.findall(r"(?m)^COPY (.*) \S+$", dockerfile)).split() == included_paths

    for name, service in services.items():
        assert "user" not in service
        devices = service.get("deploy", {}).get("resources", {}).get("reservations")
        index = service.get("build", {}).get("args", {}).get("TORCH_INDEX", "")
        assert (
            bool(devices) == ("/cu" in index) == (overrides != () and name in ("worker", "trainer"))
        )
    for volume in services["grafana"]["volumes"]:
        assert volume["type"] == "volume" or (ROOT / volume["source"]).is_file()
    (source,) = yaml.safe_load((ROOT / "deploy/grafana/datasource.yml").read_text())["datasources"]
    assert source["url"] == f"http://prometheus:{services['prometheus']['ports'][0]['target']}"


def test_the_services_feed_every_panel_and_a_burst_fires_the_alert(tmp_path, sample):
    require_dependency(shutil.which("prometheus"), "prometheus on PATH")
    (tmp_path / "data").mkdir()
    np.savez(
        tmp_path / "data/digits.npz", images=sample["train_images"], labels=sample["train_labels"]
    )
    (env := tmp_path / "env").write_text(
        f"DATA_FOLDER={tmp_path}/data\nTRAINING='/data/digits.npz --epochs 8'\n"
        "WORKERS=2\nQUEUE=forms\nDEMO_RATE=2000\nDEMO_PERIOD=100\n"
    )
    settings = write_passwords(env)
    with LocalStack(resolve_compose_config(env), tmp_path) as stack:
        run_query = partial(query_prometheus, f"127.0.0.1:{stack.ports['9090']}")
        assert not stack.is_healthy("redis")
        assert not stack.is_healthy("web")
        stack.start_service("redis").wait_until_ready(lambda: stack.is_healthy("redis"))
        for name, replica in (("web", 0), ("prometheus", 0), ("worker", 1)):
            worker = stack.start_service(name, replica)
        worker.wait_until_ready(lambda: "waiting for a model" in worker.log.read_text())
        assert not stack.is_healthy("worker", 1)
        wait_until(lambda: stack.is_healthy("web"), timeout=30)

        for message in ("published it", "has a model, so none is trained"):
            trainer = stack.start_service("trainer")
            assert trainer.process.wait(200) == 0, trainer.log.read_text()
            assert message in trainer.log.read_text()
        stack.start_service("worker").wait_until_ready(lambda: stack.is_healthy("worker"))
        wait_until(lambda: stack.is_healthy("worker", 1))

        url = f"redis://:{settings['REDIS_PASSWORD']}@127.0.0.1:{stack.ports['6379']}"
        with Client(url, "forms") as client:
            assert list(client.outliers("review", timeout=0)) == []
            assert client.status().durability_risks == []
        assert RedisQueue(url, "forms").redis.config_get("maxmemory") == {"maxmemory": str(2 << 30)}
        wait_until(lambda: run_query("sum(up)") == [3], timeout=30)

        firing_alert = 'ALERTS{alertname="OddsiftAnomalyRateHigh", alertstate="firing"}'
        producer = stack.start_service("producer")
        producer.wait_until_ready(lambda: "sending a burst" in producer.log.read_text())
        assert run_query(f"max_over_time({firing_alert}[1m])") == []
        assert run_query("sum(max_over_time(oddsift_images_scored_total[5s]))")[0] > 1000
        wait_until(lambda: run_query(firing_alert), timeout=20)

        dashboard = json.loads((ROOT / "deploy/grafana/dashboard.json").read_text())
        metric = re.search(r"\((\w+), queue\)", dashboard["templating"]["list"][1]["query"])[1]
        wait_until(lambda: run_query(f'{metric}{{queue="forms"}}') == [1])
        for target in [target for panel in dashboard["panels"] for target in panel["targets"]]:
            expression = target["expr"].replace("$queue", "forms").replace("$__rate_interval", "5s")
            # The rules' windows are shortened, so accept a value at any time in the last 5 s.
            values = wait_until(partial(run_query, f"max_over_time(({expression})[5s:250ms])"))
            assert all(map(math.isfinite, values)), expression
        wait_until(lambda: run_query("max(oddsift_workers)") == [2])
        assert "scan 0" in fetch_url(
            f"http://127.0.0.1:{stack.ports['8740']}/", settings["WEB_PASSWORD"]
        )
