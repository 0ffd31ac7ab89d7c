"""oddsift's exception types, and helpers for their messages."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

_MAX_LISTED_NAMES, _MAX_NAME_LENGTH = 12, 60


class OddsiftError(Exception):
    """The base class of oddsift's errors."""

    accepted: tuple[str, ...] = ()
    """If `submit_many` or `stream` fails partway, the ids that it enqueued and didn't yield."""


class InputError(OddsiftError, ValueError):
    """The caller's images, labels, files or settings are invalid."""


class JobIdConflictError(InputError):
    """The job id is already used for other content, or in another queue."""


class ModelError(OddsiftError):
    """A model is missing, damaged or can't be written."""


class SetupError(OddsiftError):
    """A device, a free port, a program, a download or a durable Redis is unavailable."""


class RedisUnavailableError(OddsiftError):
    """Redis is unreachable, or temporarily rejects commands."""


class OverloadedError(OddsiftError):
    """Backpressure: the batch exceeded Redis's memory budget, and was not accepted."""


class UnknownJobError(OddsiftError, LookupError):
    """The job was never submitted, has expired, or was deleted after its result was read."""


class ResultTimeoutError(OddsiftError, TimeoutError):
    """The job has no result yet. It is still queued or being scored."""


class JobFailedError(OddsiftError):
    """The job ended without verdicts."""

    def __init__(self, job_id: str, cause: str) -> None:
        super().__init__(job_id, cause)
        self.job_id = job_id
        self.cause = cause

    def __str__(self) -> str:
        return f"job {self.job_id} failed: {self.cause}"


@contextmanager
def wrap_read_errors(source: object, *error_types: type[Exception]) -> Iterator[None]:
    """Reraise OSError, InputError and `error_types` as an InputError that names `source`."""
    handled_types: tuple[type[Exception], ...] = (OSError, InputError, *error_types)
    try:
        yield
    except handled_types as error:
        raise create_read_error(source, error) from error


def create_read_error(source: object, error: Exception) -> InputError:
    return InputError(f"can't read {source}: {getattr(error, 'strerror', None) or error}")


def format_names(names: Sequence[object]) -> str:
    """Quote and truncate user-supplied `names` for an error message."""
    quoted = (repr(str(name)[:_MAX_NAME_LENGTH]) for name in names[:_MAX_LISTED_NAMES])
    omitted_count = len(names) - _MAX_LISTED_NAMES
    return ", ".join(quoted) + f" and {omitted_count:,} more" * (omitted_count > 0)
