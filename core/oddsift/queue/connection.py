"""A queue's Redis connection: it runs the Lua scripts and translates Redis's errors."""

import hashlib
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any
from urllib.parse import urlsplit

from redis import Redis, exceptions
from redis.backoff import NoBackoff
from redis.retry import Retry

from oddsift.errors import (
    InputError,
    JobIdConflictError,
    OddsiftError,
    OverloadedError,
    RedisUnavailableError,
    SetupError,
)
from oddsift.queue.codecs.protocol import EVICTION_IN_PROGRESS, ID_CONFLICT
from oddsift.queue.keys import build_keys
from oddsift.queue.scripts import build_script

Argument = bytes | str | int | float

CLUSTER_ERROR = "is part of a Cluster, and oddsift needs a single primary"
_TRANSIENT_ERROR_PREFIXES = ("BUSY ", "MISCONF ", "NOREPLICAS ", "UNBLOCKED ")


class RedisQueue:
    def __init__(self, url: str, name: str, reply_timeout: float = 30) -> None:
        self.redis = _create_redis_client(url, reply_timeout)
        self.name = name
        self.keys = build_keys(name, self.redis)
        self.has_answered = False
        self.unanswered_count = 0  # Calls without a reply. Redis may still have executed them.
        self._scripts: dict[str, tuple[str, str]] = {}  # source and SHA-1, by name

    @property
    def address(self) -> str:
        """The host and port, or the socket path, without credentials."""
        options = self.redis.connection_pool.connection_kwargs
        host_and_port = f"{options.get('host', 'localhost')}:{options.get('port', 6379)}"
        return str(options.get("path", host_and_port))

    def get_script_source(self, name: str) -> str:
        return build_script(name, self.name, self.redis)

    def run_script(self, script: str, *arguments: Argument) -> Any:
        if script not in self._scripts:
            source = self.get_script_source(script)
            digest = hashlib.sha1(source.encode(), usedforsecurity=False).hexdigest()
            self._scripts[script] = source, digest
        with self.translate_errors():
            while True:
                try:
                    return self._evaluate_script(*self._scripts[script], arguments)
                except exceptions.OutOfMemoryError as error:
                    if str(error) != EVICTION_IN_PROGRESS:
                        raise

    def _evaluate_script(self, source: str, digest: str, arguments: tuple[Argument, ...]) -> Any:
        try:
            return self.redis.evalsha(digest, 0, *arguments)
        except exceptions.NoScriptError:
            # EVAL loads and runs in one command, so no SCRIPT FLUSH can come between the two.
            return self.redis.eval(source, 0, *arguments)

    @contextmanager
    def translate_errors(self) -> Iterator[Any]:
        """Yield the redis-py client, and translate its errors. Commands are not retried."""
        try:
            yield self.redis
        except exceptions.RedisError as error:
            translated_error = self._translate_error(error)
            if isinstance(translated_error, RedisUnavailableError):
                self.unanswered_count += 1
                self.has_answered |= isinstance(error, exceptions.BusyLoadingError)
                # After a failover, only a new connection reaches the new primary.
                self.redis.connection_pool.disconnect(inuse_connections=False)
            # The original error is not chained, because it may contain the password.
            raise translated_error from None
        self.has_answered = True

    def _translate_error(self, error: exceptions.RedisError) -> OddsiftError:
        # Redis echoes the arguments of an unknown command, which may be AUTH with the password.
        cause = str(error).partition(", with args beginning with")[0]
        server = f"Redis at {self.address}"
        if cause.startswith(prefix := f"REFUSED {ID_CONFLICT} "):
            return JobIdConflictError(cause.removeprefix(prefix))
        if cause.startswith("REFUSED "):
            return InputError(cause.removeprefix("REFUSED "))
        if cause.startswith("VOLATILE "):
            return SetupError(f"{server} {cause.removeprefix('VOLATILE ')}")
        if isinstance(error, exceptions.OutOfMemoryError):
            return OverloadedError(f"{server} is full: {cause}")
        if isinstance(error, exceptions.AuthenticationError | exceptions.NoPermissionError):
            return SetupError(
                f"{server} refused access: check the user, its ACL and the password ({cause})"
            )
        if isinstance(error, exceptions.ConnectionError | exceptions.TimeoutError):
            return RedisUnavailableError(
                f"can't reach {server}: start it, or check the URL ({cause})"
            )
        is_demoted = isinstance(error, exceptions.ReadOnlyError | exceptions.MasterDownError)
        # RQ's scripts raise NoScriptError if SCRIPT FLUSH runs between their load and their call.
        is_flushed = isinstance(error, exceptions.NoScriptError)
        if is_demoted or is_flushed or cause.startswith(_TRANSIENT_ERROR_PREFIXES):
            return RedisUnavailableError(f"{server} refuses: {cause}")
        if isinstance(error, exceptions.AskError | exceptions.ClusterError):
            return SetupError(f"{server} {CLUSTER_ERROR}")
        return SetupError(f"{server} answered with an error: {cause}")


def _create_redis_client(url: str, reply_timeout: float) -> Redis:
    try:
        # With an unescaped / ? or # in the password, part of it would be parsed as the address.
        if url.count("@") != urlsplit(url).netloc.count("@"):
            raise ValueError
        redis = Redis.from_url(
            url,
            protocol=2,
            socket_connect_timeout=3,
            socket_timeout=reply_timeout,
            # Callers retry, because only they know the timeout and whether a call is idempotent.
            retry=Retry(NoBackoff(), retries=0),
        )
        pool = redis.connection_pool
        pool.connection_kwargs["decode_responses"] = False  # Another program's URL may set it.
        pool.connection_class(**pool.connection_kwargs)  # Only this checks the URL's options.
    except (ValueError, TypeError, exceptions.RedisError):
        # Neither the URL nor the parser's message is shown: both can contain the password.
        raise InputError(
            "the Redis URL is malformed: use redis://[:PASSWORD@]HOST:PORT, rediss://... or "
            "unix:///PATH, with special characters in the password percent-encoded, and with only "
            "redis-py's options after a ?"
        ) from None
    return redis
