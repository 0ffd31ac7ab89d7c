"""Checks a Redis server's version, mode and durability settings."""

from typing import Any

from oddsift.errors import SetupError
from oddsift.queue.connection import CLUSTER_ERROR, RedisQueue

MIN_REDIS_VERSION = 7  # for script flags


def check_server(queue: RedisQueue) -> dict[str, Any]:
    """Return the server's INFO, or raise SetupError if it can't run oddsift."""
    with queue.translate_errors() as redis:
        info: dict[str, Any] = redis.info()
    version, server = str(info["redis_version"]), f"Redis at {queue.address}"
    if int(version.split(".")[0]) < MIN_REDIS_VERSION:
        raise SetupError(f"{server} is {version}, and oddsift needs {MIN_REDIS_VERSION} or later")
    if info.get("cluster_enabled"):
        raise SetupError(f"{server} {CLUSTER_ERROR}")
    return info


def find_durability_risks(queue: RedisQueue, info: dict[str, Any]) -> list[str]:
    """Return each setting with which this Redis could lose an accepted job, and its remedy."""
    try:
        with queue.translate_errors() as redis:
            config = redis.config_get("*appendfsync*")
    except SetupError:  # Hosted services often disable CONFIG.
        config = {}
    has_aof, fsync = info.get("aof_enabled"), config.get("appendfsync")
    policy = info.get("maxmemory_policy")
    risks = {
        "a restart loses jobs: set `appendonly yes` and `appendfsync always`": not has_aof,
        f"with `appendfsync {fsync}` a crash loses the latest jobs: set it to `always`": (
            has_aof and fsync not in (None, "always")
        ),
        "it hides its settings: make sure that `appendfsync` is `always`": has_aof and not fsync,
        "a crash during a rewrite loses jobs: set `no-appendfsync-on-rewrite no`": (
            has_aof and config.get("no-appendfsync-on-rewrite") == "yes"
        ),
        f"with `maxmemory-policy {policy}` it can evict jobs: set it to `noeviction`": (
            policy != "noeviction"
        ),
        "it is replicated, and a failover loses the jobs that the replica had yet to receive": (
            info.get("connected_slaves") or info.get("role") == "slave"
        ),
    }
    return [risk for risk, is_present in risks.items() if is_present]
