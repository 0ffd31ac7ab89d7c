"""Defaults that the library and the commands share."""

REDIS_URL = "redis://localhost:6379"
QUEUE = "oddsift"

PRESET = "default"

FALSE_ALARM_RATE = 0.01
"""The false positive rate: the fraction of normal images that a model flags."""

RESULT_TTL_SECONDS = 24 * 3600
"""How long a finished job and its verdicts stay in Redis."""
MAX_RESULT_TTL_SECONDS = 2**31

SCORING_DEADLINE_SECONDS = 120
"""A worker that scores one slice of a claim for longer has hung. A slice takes up to 2 s."""

HOST = "127.0.0.1"
"""Where /metrics and the review page listen."""
WEB_PORT = 8740
METRICS_PORTS = range(9740, 9772)
"""A worker binds the first free port, so that several can start on one machine without flags."""
