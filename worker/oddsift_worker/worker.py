"""An RQ worker's lifecycle, with a loop that claims, scores and commits many jobs at once."""

import faulthandler
import logging
import math
import os
import signal
import threading
import time
import uuid
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from typing import Any, NoReturn, cast

from rq.worker import BaseWorker, WorkerStatus

from oddsift import defaults
from oddsift.errors import ModelError, OverloadedError, RedisUnavailableError
from oddsift.queue.connection import RedisQueue
from oddsift.queue.models import update_enqueue_script
from oddsift.queue.retry import retry_on_disconnect
from oddsift.queue.server import check_server, find_durability_risks
from oddsift_worker.claims import LEASE_SECONDS, NO_CRASH, Claim, ClaimManager, CrashReport
from oddsift_worker.endpoints import serve_endpoints
from oddsift_worker.executor import ClaimExecutor
from oddsift_worker.limits import get_claim_limits
from oddsift_worker.maintenance import clean_rq_registries, trim_queue
from oddsift_worker.metrics import Metrics
from oddsift_worker.model_manager import ModelManager
from oddsift_worker.registration import WorkerRegistration
from oddsift_worker.shutdown import STOP_GRACE_SECONDS, StopRequest
from oddsift_worker.watchdog import Watchdog

log = logging.getLogger(__name__)

_MAINTENANCE_INTERVAL_SECONDS = 1.0
# An unresponsive Redis raises no error before the socket timeout, so readiness uses this instead.
_MAX_REPLY_AGE_SECONDS = 4.0
# How often an idle worker checks for a stop request or a new model.
_IDLE_POLL_SECONDS = 0.25


class BatchWorker(BaseWorker):
    """The main thread claims, `ClaimExecutor` scores and commits, and a thread runs maintenance."""

    def __init__(
        self,
        queue: RedisQueue,
        *,
        device: str = "auto",
        threads: int = 1,
        metrics_host: str = defaults.HOST,
        metrics_port: int | None = None,
        result_ttl: int = defaults.RESULT_TTL_SECONDS,
        outlier_cap: int | None = None,
        scoring_deadline: float = defaults.SCORING_DEADLINE_SECONDS,
    ) -> None:
        self._queue, self._outlier_cap = queue, outlier_cap
        self._metrics = Metrics(queue.name)
        self._model_manager = ModelManager(queue, device, self._metrics)
        retry_on_disconnect(queue, self._connect_to_redis, math.inf)
        self._claims = ClaimManager(queue, self.name, self.key, result_ttl)
        self._registration = WorkerRegistration(queue, self)
        self._watchdog = Watchdog(scoring_deadline)
        self._stop = StopRequest(queue)
        limits = get_claim_limits(self._model_manager.device.type, threads)
        self._executor = ClaimExecutor(
            self._claims, self._model_manager, limits, self._watchdog, self._metrics, self._stop
        )
        self._last_reply_at = -math.inf
        self._exit_event = threading.Event()
        self._idle_warning = ""
        self._metrics_url = serve_endpoints(
            metrics_host, metrics_port, self._metrics.registry, self._check_readiness
        )

    def _connect_to_redis(self) -> None:
        server_info = check_server(self._queue)
        with self._queue.translate_errors() as redis:
            super().__init__(
                [self._queue.name],
                name=uuid.uuid4().hex[:12],  # new at each start, so a restart never collides
                connection=redis,
                serializer="json",
                worker_ttl=LEASE_SECONDS,
            )
        for risk in find_durability_risks(self._queue, server_info):
            log.warning("this Redis may lose jobs: %s", risk)
        with suppress(OverloadedError):  # A full Redis rejects the write, and must still drain.
            update_enqueue_script(self._queue)

    def _check_readiness(self) -> str | None:
        reply_age_seconds = time.monotonic() - self._last_reply_at
        causes = {
            "the worker is stopping": self._stop.is_requested,
            "Redis is not answering": reply_age_seconds > _MAX_REPLY_AGE_SECONDS,
            "no usable model is loaded": not self._model_manager.can_score,
            "workers are suspended": self._executor.status == WorkerStatus.SUSPENDED,
        }
        return next((cause for cause, applies in causes.items() if applies), None)

    def work(self, burst: bool = False, *_: Any, **__: Any) -> bool:
        """Run until a stop is requested or, with `burst`, until the queue is drained."""
        for signal_number in (signal.SIGINT, signal.SIGTERM):
            signal.signal(signal_number, self._handle_signal)
        log.info(
            "worker %s serves queue %s at %s, on %s; metrics at %s",
            *(self.name, self._queue.name, self._queue.address),
            *(self._model_manager.device, self._metrics_url),
        )
        self._stop.retry_until_stopped(self._run_maintenance, None)
        with ThreadPoolExecutor(1, "maintenance") as maintenance_pool:
            maintenance = maintenance_pool.submit(self._run_maintenance_loop)
            try:
                return self._run_claim_loop(maintenance, burst)
            except SystemExit as second_signal:
                self._abort_process(cast(int, second_signal.code), NO_CRASH)
            finally:
                self._stop.requested_at = -math.inf  # Every retry deadline has then passed.
                self._exit_event.set()
                self._executor.join_threads()
                maintenance_pool.shutdown()
                self._leave_queue(self._executor.crash_report)

    def _run_claim_loop(self, maintenance: Future[None], burst: bool) -> bool:
        """Return whether any job was claimed."""
        model_manager, stop, has_claimed = self._model_manager, self._stop, False
        while not (stop.is_requested or maintenance.done()):
            if model_manager.is_retry_due:
                self._reload_model(model_manager.known_version)
            claim = self._executor.start_claim()
            if not claim.is_empty:
                self._overlap_claims(claim, maintenance)
                has_claimed = True
            elif stop.is_requested:
                break
            elif claim.published_version != model_manager.known_version:
                self._reload_model(claim.published_version)
            elif burst and not model_manager.can_score:
                raise ModelError("there is no model to serve: run `oddsift publish DIR`")
            elif burst and (
                claim.is_suspended or stop.retry_until_stopped(self._claims.is_queue_drained, True)
            ):
                break
            else:
                self._wait_while_idle(claim)
        if maintenance.done():
            maintenance.result()
        return has_claimed

    def _overlap_claims(self, first_claim: Claim, maintenance: Future[None]) -> None:
        """Start further claims while there is capacity, and return once none is in flight."""
        executor = self._executor
        while executor.has_claims_in_flight:
            is_interrupted = (
                self._stop.is_requested or maintenance.done() or self._model_manager.is_retry_due
            )
            can_claim = executor.has_capacity and not (first_claim.is_suspect or is_interrupted)
            if not can_claim or executor.start_claim().is_empty:
                executor.wait_for_oldest_claim()

    def _reload_model(self, version: str) -> None:
        self._stop.retry_until_stopped(lambda: self._model_manager.reload_model(version), None)

    def _wait_while_idle(self, empty_claim: Claim) -> None:
        warning = ""
        if empty_claim.is_suspended:
            warning = "suspended: run `rq resume` to continue"
        elif not empty_claim.published_version:
            warning = "waiting for a model, and claiming no jobs: run `oddsift publish DIR`"
        if warning and warning != self._idle_warning:
            log.warning(warning)
        self._idle_warning = warning
        if empty_claim.is_suspended or not self._model_manager.can_score:
            time.sleep(_IDLE_POLL_SECONDS)
        else:
            self._claims.wait_for_jobs(_IDLE_POLL_SECONDS)

    def _run_maintenance_loop(self) -> None:
        while not self._exit_event.wait(_MAINTENANCE_INTERVAL_SECONDS):
            if token := self._watchdog.find_overdue_token():
                self._abort_hung_claim(token)
            with suppress(RedisUnavailableError):  # The other threads report it.
                self._run_maintenance()

    def _run_maintenance(self) -> None:
        requeued_count = self._claims.renew_leases()
        self._last_reply_at = time.monotonic()
        if requeued_count:
            log.warning("requeued %d jobs whose worker's lease expired", requeued_count)
        self._metrics.record_maintenance(requeued_count, trim_queue(self._queue, self._outlier_cap))
        if self._registration.poll_shutdown_command():
            log.info("stopping: received RQ's shutdown command")
            self._stop.request_stop()
        detector = self._model_manager.detector
        self._registration.register_worker(
            state=self._executor.status,
            device=str(self._model_manager.device),
            model=detector.version if detector else "",
            metrics_url=self._metrics_url,
        )
        with suppress(OverloadedError):  # A full Redis rejects RQ's writes, and must still drain.
            clean_rq_registries(self._queue)

    def _leave_queue(self, crash_report: CrashReport) -> None:
        # If Redis is unavailable, the leases and the worker's key expire instead.
        with suppress(RedisUnavailableError, OverloadedError):
            self._claims.release_claims(crash_report)
            trim_queue(self._queue, self._outlier_cap)
            self._registration.unregister_worker()
            clean_rq_registries(self._queue)
        log.info("worker %s stopped", self.name)

    def _abort_hung_claim(self, token: bytes) -> NoReturn:
        cause = f"scoring passed the deadline of {self._watchdog.timeout_seconds:g} s"
        try:
            log.error("%s, so this worker requeues its jobs and exits; traceback:", cause)
            faulthandler.dump_traceback()
        finally:
            self._abort_process(1, CrashReport(token, cause))

    def _abort_process(self, exit_status: int, crash_report: CrashReport) -> NoReturn:
        """Exit without joining the threads, since a scoring thread can't be interrupted."""
        try:
            self._exit_event.set()
            self._leave_queue(crash_report)
        finally:
            os._exit(exit_status)

    def _handle_signal(self, signal_number: int, _frame: object) -> None:
        if self._stop.is_requested:
            raise SystemExit(128 + signal_number)
        self._stop.request_stop()
        log.info(
            "stopping once the jobs in flight are committed, or in %d s; signal again to requeue "
            "them now",
            STOP_GRACE_SECONDS,
        )
