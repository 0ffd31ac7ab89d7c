"""A run of `oddsift submit`: its job ids, and how to resume it."""

import logging
import re
import shlex
import uuid
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from enum import Enum

import typer

from oddsift.errors import InputError, JobIdConflictError, OddsiftError
from oddsift.queue.connection import RedisQueue
from oddsift.schema.batch import Batch

log = logging.getLogger(__name__)

_RUN_ID = re.compile(r"[A-Za-z0-9_-]{1,100}")
_CONFIRMATION_TIMEOUT_SECONDS = 1


class SubmitRun:
    """Job N of a run has the id `RUN-N`, so Redis recognizes each job of a rerun as a resend."""

    def __init__(self, run_id: str | None, context: typer.Context) -> None:
        self._id = uuid.uuid4().hex[:16] if run_id is None else run_id
        if not _RUN_ID.fullmatch(self._id):
            raise InputError(f"--run-id {run_id!r} must be 1 to 100 letters, digits, _ or -")
        self._context = context
        self._job_count = self._image_count = 0
        self._unconfirmed: tuple[str, int] | None = None  # job id and image count

    def assign_job_ids(self, batches: Iterable[Batch]) -> Iterator[Batch]:
        """A batch counts as accepted once the consumer requests the next one."""
        for batch in batches:
            job_id = f"{self._id}-{self._job_count}"
            self._unconfirmed = job_id, len(batch.images)  # type: ignore[arg-type]
            yield replace(batch, job_id=job_id)
            self._confirm_job()

    @contextmanager
    def report_interruption(self) -> Iterator[None]:
        """Log the run's id, and if the block ends early, what was accepted and how to resume."""
        try:
            log.info("run id: %s", self._id)
            yield
        except JobIdConflictError as error:
            raise InputError(
                f"{error}. Run {self._id} was started with other files or options: repeat those to "
                "resume it, or choose another --run-id to submit them as a new run"
            ) from error
        except BaseException as error:
            # An error before the first job needs a correction, and leaves nothing to resume.
            if self._job_count or self._unconfirmed or not isinstance(error, OddsiftError):
                self._log_progress()
            raise

    def _confirm_job(self) -> None:
        if self._unconfirmed:
            (_, image_count), self._unconfirmed = self._unconfirmed, None
            self._job_count += 1
            self._image_count += image_count

    def _log_progress(self) -> None:
        parameters, unconfirmed_note = self._context.params, ""
        if self._unconfirmed:
            unconfirmed_note = ", and possibly one more job"
            queue = RedisQueue(
                parameters["redis"], parameters["queue"], _CONFIRMATION_TIMEOUT_SECONDS
            )
            with suppress(OddsiftError), queue.translate_errors() as redis:
                job_id = self._unconfirmed[0]
                if redis.exists(queue.keys.job_prefix + job_id, queue.keys.freed_prefix + job_id):
                    self._confirm_job()
                unconfirmed_note = ""
        log.error(
            f"run {self._id} stopped early: {self._job_count:,} jobs with {self._image_count:,} "
            f"images were accepted{unconfirmed_note}. To resume it, run:"
        )
        log.error("%s", self._format_resume_command())

    def _format_resume_command(self) -> str:
        settings_file = self._context.find_root().params["settings"]
        arguments = ["oddsift", *(["--settings", str(settings_file)] if settings_file else [])]
        arguments += ["submit", "--run-id", self._id, *_list_given_arguments(self._context)]
        url = self._context.params["redis"]
        if "@" in url or "password" in url:
            return shlex.join(arguments).replace(shlex.quote(url), "URL_WITH_YOUR_PASSWORD")
        return shlex.join(arguments)


def _list_given_arguments(context: typer.Context) -> list[str]:
    """Return the command line's options, except --run-id, followed by its files."""
    options: list[str] = []
    for parameter in context.command.params:
        name = parameter.name or ""
        source = context.get_parameter_source(name)
        if source and source.name == "COMMANDLINE" and name not in ("run_id", "files"):
            value = context.params[name]
            text = str(value.value if isinstance(value, Enum) else value)
            options += parameter.opts[:1] if value is True else [parameter.opts[0], text]
    files = [*map(str, context.params.get("files", ()))]
    return options + ["--"] * any(file.startswith("-") for file in files) + files
