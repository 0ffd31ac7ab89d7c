"""The commands that show and delete consumer groups."""

import json

from oddsift_worker.maintenance import trim_queue
from support import run_oddsift


def test_status_reports_a_lagging_group_and_drop_group_removes_it(
    redis_server, client, queue, redis
):
    env, name = {"ODDSIFT_REDIS": redis_server.url}, "old\x1b[2J"
    assert "no consumer group" in run_oddsift("drop-group", name, env=env, status=1).stderr
    for entry_id in ("1-1", "1-2", "1-3"):
        redis.xadd(queue.keys.outliers, {"outlier": ""}, entry_id)
    redis.xgroup_create(queue.keys.outliers, "current", "$")
    redis.xgroup_create(queue.keys.outliers, name, "0")
    redis.xreadgroup(name, "reader", {queue.keys.outliers: ">"}, count=1)

    output = run_oddsift("status", env=env)
    assert f"group {name!r} lags" in output.stderr
    assert "current" not in output.stderr
    assert "\x1b" not in output.stdout + output.stderr
    groups = json.loads(run_oddsift("status", "--json", env=env).stdout)["groups"]
    backlogs = {group["name"]: (group["unread"], group["unacknowledged"]) for group in groups}
    assert backlogs == {"current": (0, 0), name: (2, 1)}
    assert trim_queue(queue, 1) == 0
    assert client.status().outliers == 3

    run_oddsift("drop-group", name, env=env)
    assert [group.name for group in client.status().groups] == ["current"]
