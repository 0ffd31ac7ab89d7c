"""`oddsift status`, `failed`, `drop-group` and `purge`."""

import logging
import os
from typing import TYPE_CHECKING, Annotated

import typer

from oddsift import defaults
from oddsift.errors import InputError
from oddsift_cli import settings
from oddsift_cli.output.text import escape_for_terminal, print_json

if TYPE_CHECKING:
    from oddsift.queue.failed import Failure
    from oddsift.queue.status import QueueStatus

log = logging.getLogger(__name__)


def show_status(
    json: settings.Json = False,
    redis: settings.Redis = defaults.REDIS_URL,
    queue: settings.Queue = defaults.QUEUE,
) -> None:
    """Show the queue, its model, memory, workers and consumers, and any problems."""
    from oddsift.client import Client

    status = Client(redis, queue).status()
    if json:
        print_json(status)
        return
    _print_status(status)
    for warning in status.list_blockers() + status.list_lag_warnings():
        log.warning(warning)


def _print_status(status: "QueueStatus") -> None:
    from msgspec.structs import asdict

    mib = {name: f"{value / 2**20:,.1f}" for name, value in asdict(status.memory).items()}
    total, budget = mib.pop("total"), mib.pop("budget")
    breakdown = ", ".join(f"{value} {name}" for name, value in mib.items())
    evictable_mib = status.evictable_bytes / 2**20
    durability = "no: this Redis may lose accepted jobs" if status.durability_risks else "yes"
    lines = [
        f"queue     {status.queue} at {status.redis}",
        f"durable   {durability}",
        *(f"  {risk}" for risk in status.durability_risks),
        f"model     {status.model or 'none'}",
        f"jobs      {status.queued:,} queued, {status.started:,} started, "
        f"{status.finished:,} finished, {status.failed:,} failed",
        *[f"  the oldest has waited {status.longest_wait:,.0f} s"] * bool(status.queued),
        f"images    {status.images_scored:,} scored, {status.images_flagged:,} flagged",
        f"memory    {total} of {budget} MiB: {breakdown}",
        *[f"  {evictable_mib:,.1f} MiB of it is read, and can be evicted"] * (evictable_mib >= 0.1),
        f"outliers  {status.outliers:,} stored, {status.outliers_dropped:,} dropped unread",
        *(
            f"  group {group.name}  {group.unread:,} unread, "
            f"{group.unacknowledged:,} unacknowledged, {group.seconds_behind:,} s behind"
            + f", {group.missed:,} missed before its first read"
            * bool(group.missed)
            for group in status.groups
        ),
        f"workers   {len(status.workers)}",
        *(
            f"  {worker.name}  {worker.hostname} pid {worker.pid}  {worker.state}  "
            f"{worker.device}  model {worker.model or 'none'}  {worker.successful_job_count:,} "
            f"finished, {worker.failed_job_count:,} failed  {worker.metrics_url}"
            for worker in status.workers
        ),
    ]
    print(*map(escape_for_terminal, lines), sep="\n")


def manage_failed_jobs(
    job_ids: Annotated[list[str] | None, typer.Argument(help="Only these jobs.")] = None,
    retry: Annotated[bool, typer.Option("--retry", help="Requeue them.")] = False,
    drop: Annotated[bool, typer.Option("--drop", help="Delete them.")] = False,
    all_jobs: Annotated[bool, typer.Option("--all", help="Retry or drop all of them.")] = False,
    json: settings.Json = False,
    redis: settings.Redis = defaults.REDIS_URL,
    queue: settings.Queue = defaults.QUEUE,
) -> None:
    """List failed jobs with their causes, or retry or drop them."""
    from oddsift.queue.connection import RedisQueue
    from oddsift.queue.failed import (
        drop_failed_jobs,
        list_failed_ids,
        read_failures,
        retry_failed_jobs,
    )

    if retry and drop:
        raise typer.BadParameter("choose --retry or --drop")
    if (retry or drop) and bool(job_ids) == all_jobs:
        raise typer.BadParameter("give job ids, or pass --all")
    redis_queue = RedisQueue(redis, queue)
    ids = list(map(os.fsencode, job_ids)) if job_ids else list_failed_ids(redis_queue)
    failures = read_failures(redis_queue, ids)
    if unknown_ids := sorted({*(job_ids or ())} - {failure.job_id for failure in failures}):
        raise InputError(
            f"not among the failed jobs: {escape_for_terminal(', '.join(unknown_ids))}"
        )

    if retry or drop:
        action = retry_failed_jobs if retry else drop_failed_jobs
        affected_ids = [job_id.decode(errors="replace") for job_id in action(redis_queue, ids)]
        log.info("%s %d jobs", "queued" if retry else "dropped", len(affected_ids))
        if json:
            print_json(affected_ids)
        if retry and (unretryable_count := sum(not failure.can_retry for failure in failures)):
            raise InputError(
                f"{unretryable_count} jobs no longer have a payload: submit them again"
            )
    elif json:
        print_json(failures)
    else:
        _print_failures(failures)


def _print_failures(failures: "list[Failure]") -> None:
    for failure in failures:
        note = "" if failure.can_retry else " (its payload was not kept)"
        line = f"{failure.job_id}  {failure.failed_at:.19}Z  {failure.cause}{note}"
        print(escape_for_terminal(line))
    log.info("%d failed jobs", len(failures))


def drop_group(
    group: Annotated[str, typer.Argument(help="A consumer group from `oddsift status`.")],
    redis: settings.Redis = defaults.REDIS_URL,
    queue: settings.Queue = defaults.QUEUE,
) -> None:
    """Remove a consumer group, so that Redis no longer keeps outliers for it."""
    from oddsift.queue import outliers
    from oddsift.queue.connection import RedisQueue

    outliers.drop_group(RedisQueue(redis, queue), group)
    log.info("removed the consumer group %r", group)


def run_purge(
    unread_results: Annotated[
        bool, typer.Option("--unread-results", help="Also delete unread results.")
    ] = False,
    unread_outliers: Annotated[
        bool, typer.Option("--unread-outliers", help="Also delete outliers, if there is no group.")
    ] = False,
    json: settings.Json = False,
    redis: settings.Redis = defaults.REDIS_URL,
    queue: settings.Queue = defaults.QUEUE,
) -> None:
    """Delete results that have been read, and outliers that every group has acknowledged."""
    from oddsift.queue.connection import RedisQueue
    from oddsift.queue.purge import purge_queue
    from oddsift.queue.status import read_status

    redis_queue = RedisQueue(redis, queue)
    counts = purge_queue(redis_queue, unread_results, unread_outliers)
    if json:
        print_json(counts)
    log.info(
        f"deleted {counts.read_results:,} read and {counts.unread_results:,} unread results, and "
        f"{counts.acknowledged_outliers:,} acknowledged and {counts.unread_outliers:,} unread "
        "outliers"
    )
    remaining = read_status(redis_queue)
    log.info(f"{remaining.finished:,} results and {remaining.outliers:,} outliers remain")
    if unread_outliers and any(group.unread + group.unacknowledged for group in remaining.groups):
        log.warning("outliers that a consumer group needs stay until `oddsift drop-group NAME`")
