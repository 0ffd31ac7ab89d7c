"""A standard RQ worker that loads the model before forking. Arguments: URL QUEUE CLASS [--burst]"""

import sys

import autoencoder  # noqa: F401 - preloaded for the jobs
import rq
from redis import Redis

url, queue_name, class_name, *burst_flag = sys.argv[1:]
worker_class = getattr(rq, class_name)
worker = worker_class([queue_name], connection=Redis.from_url(url), log_job_description=False)
worker.work(burst=bool(burst_flag), logging_level="WARNING")
