"""Measures the images per second of each serving system, for each batch size."""

from functools import partial

from benchmarks.report import format_with_range
from benchmarks.speed.comparison import compute_median_ratio, measure_interleaved
from benchmarks.speed.http_servers import measure_server_rate
from benchmarks.speed.python_api import measure_detector_rate, measure_pyod_rate
from benchmarks.speed.queues import OddsiftSystem, RqSystem, create_batches

BATCH_SIZES = (1, 32, 256, 4096)
# Jobs per run, by batch size, so that each run lasts at least one second.
ODDSIFT_JOB_COUNTS = {1: 50_000, 32: 16_000, 256: 3_000, 4096: 192}
SIMPLE_WORKER_JOB_COUNTS = {1: 500, 32: 400, 256: 200, 4096: 20}
FORKING_WORKER_JOB_COUNTS = {1: 40, 32: 40, 256: 40, 4096: 12}

ODDSIFT, SIMPLE_WORKER, MOSEC = "**oddsift**", "RQ `SimpleWorker`", "Mosec"
DETECTOR_ONE_THREAD = "`Detector.score`, one thread"
DETECTOR_TWO_THREADS = "`Detector.score`, two threads"
EVERYSEC, END_TO_END = ", `everysec`", ", with the producer"
# The target for each of BATCH_SIZES, where 0 means none.
MIN_RATIOS = {
    (ODDSIFT, SIMPLE_WORKER): (60, 15, 6, 4),
    (ODDSIFT + EVERYSEC, SIMPLE_WORKER + EVERYSEC): (60, 15, 6, 4),
    (ODDSIFT, MOSEC): (1.2, 2, 2, 2),
    (ODDSIFT, DETECTOR_ONE_THREAD): (0, 0, 0.8, 0.8),
    (ODDSIFT, DETECTOR_TWO_THREADS): (0, 0, 0.8, 0.8),
    (ODDSIFT + END_TO_END, SIMPLE_WORKER + END_TO_END): (0, 0, 0, 0),
    (ODDSIFT + END_TO_END, MOSEC): (0, 0, 0, 0),
}


def run_study(options, report):
    batch_sizes = options.sizes or BATCH_SIZES
    columns = [
        measure_interleaved(_create_measurements(options, batch_size), options.rounds)
        for batch_size in batch_sizes
    ]
    headings = [f"{batch_size:,}" for batch_size in batch_sizes]
    rows = {
        name: [format_with_range([rate / 1000 for rate in rates[name]], 2) for rates in columns]
        for name in columns[0]
    }
    report.print_table("thousand images/s, by images per job", headings, rows)
    rows = {}
    for (name, baseline_name), min_ratios in MIN_RATIOS.items():
        rows[row_name := f"{name} ÷ {baseline_name}"] = []
        for batch_size, rates in zip(batch_sizes, columns, strict=True):
            ratio = compute_median_ratio(rates, name, baseline_name)
            min_ratio = min_ratios[BATCH_SIZES.index(batch_size)]
            rows[row_name].append(f"{ratio:.2f}" + f" (target {min_ratio})" * bool(min_ratio))
            report.check_target(f"{row_name} at {batch_size}", ratio, minimum=min_ratio)
    report.print_table("ratio of the medians", headings, rows)


def _create_measurements(options, batch_size):
    """Return the `systems` argument of `measure_interleaved`."""

    def measure_queue_rate(system, job_counts, is_end_to_end=False, appendfsync="always"):
        with system.start_server(appendfsync):
            jobs = create_batches(options.digits, batch_size, job_counts[batch_size])
            if is_end_to_end:
                return system.measure_end_to_end_rate(jobs)
            return system.measure_drain_rate(jobs)

    def configure_oddsift(model=options.model, **settings):
        system = OddsiftSystem(model, "--device", "cpu")
        return {"": partial(measure_queue_rate, system, ODDSIFT_JOB_COUNTS, **settings)}

    def configure_simple_worker(**settings):
        measure_rate = partial(measure_queue_rate, job_counts=SIMPLE_WORKER_JOB_COUNTS, **settings)
        # A small batch doesn't benefit from a second thread.
        return {
            f"on {thread_count} threads": partial(
                measure_rate, RqSystem("SimpleWorker", thread_count)
            )
            for thread_count in ((1, 2) if batch_size >= 256 else (1,))
        }

    def configure_server(program, configs):
        (batch,) = create_batches(options.digits, batch_size, 1)
        return {
            str(config): partial(measure_server_rate, program, batch, **config)
            for config in configs
        }

    batch_limits = (128, 448) if batch_size == 1 else (512,)
    mosec_configs = [
        {"worker_count": worker_count, "thread_count": thread_count, "max_batch_images": limit}
        for worker_count, thread_count in ((1, 1), (1, 2), (2, 1))
        for limit in batch_limits
        if not (batch_size == 1 and thread_count > 1)
    ]
    litserve_configs = [
        config
        for config in mosec_configs
        if config["thread_count"] == 1 and config["max_batch_images"] == batch_limits[0]
    ]
    litserve_configs.append({**litserve_configs[-1], "use_zmq": True})
    measure_detector = partial(measure_detector_rate, options.model, options.digits, 4096)
    forking_system = RqSystem("Worker", thread_count=1)  # OpenMP's threads don't survive a fork.
    return {
        ODDSIFT: configure_oddsift(),
        DETECTOR_ONE_THREAD: {"": measure_detector},
        DETECTOR_TWO_THREADS: {"": partial(measure_detector, thread_count=2)},
        SIMPLE_WORKER: configure_simple_worker(),
        MOSEC: configure_server("mosec_server", mosec_configs),
        "oddsift, with the baselines' autoencoder": configure_oddsift(options.baseline_model),
        "RQ `Worker`": {"": partial(measure_queue_rate, forking_system, FORKING_WORKER_JOB_COUNTS)},
        "LitServe": configure_server("litserve_server", litserve_configs),
        "PyOD, one thread, no queue": {"": partial(measure_pyod_rate, options.digits, batch_size)},
        ODDSIFT + EVERYSEC: configure_oddsift(appendfsync="everysec"),
        SIMPLE_WORKER + EVERYSEC: configure_simple_worker(appendfsync="everysec"),
        ODDSIFT + END_TO_END: configure_oddsift(is_end_to_end=True),
        SIMPLE_WORKER + END_TO_END: configure_simple_worker(is_end_to_end=True),
    }
