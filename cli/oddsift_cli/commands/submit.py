"""`oddsift submit`."""

import logging
from itertools import tee
from typing import Annotated

import typer

from oddsift import defaults
from oddsift_cli import inputs, settings
from oddsift_cli.signals import raise_exit_on_signals

log = logging.getLogger(__name__)


@raise_exit_on_signals()
def submit_files(
    context: typer.Context,
    files: inputs.Files,
    labels: inputs.LabelsFile = None,
    labels_from_names: inputs.LabelsFromNames = False,
    label_column: inputs.LabelColumn = None,
    no_labels: inputs.NoLabels = False,
    decimal: inputs.Decimal = None,
    wait: Annotated[bool, typer.Option("--wait", help="Print verdicts, as `scan` does.")] = False,
    format: settings.Format = settings.RowFormat.TABLE,
    batch_size: Annotated[
        int | None,
        typer.Option(min=1, help="Maximum images per job.", show_default="4,096 at 28x28"),
    ] = None,
    run_id: Annotated[
        str | None,
        typer.Option(
            metavar="NAME",
            help="The run's id. A rerun with the same id queues only the missing jobs.",
            show_default="random",
        ),
    ] = None,
    result_ttl: settings.JobResultTtl = None,
    allow_volatile_redis: settings.AllowVolatileRedis = False,
    redis: settings.Redis = defaults.REDIS_URL,
    queue: settings.Queue = defaults.QUEUE,
) -> None:
    """Queue files for the workers. Prints the job ids or, with --wait, the verdicts."""
    from oddsift.client import Client
    from oddsift_cli.commands.submit_run import SubmitRun
    from oddsift_cli.output.rows import ScoredChunk, print_rows

    options = inputs.build_read_options(labels, labels_from_names, label_column, no_labels, decimal)
    run = SubmitRun(run_id, context)
    client = Client(redis, queue, allow_volatile_redis=allow_volatile_redis)
    with client, inputs.track_read_errors() as progress, run.report_interruption():
        blockers = client.status().list_blockers()  # Also rejects an unsupported Redis version.
        manifest = client.manifest()
        input_spec = manifest.input if manifest else None
        chunks = inputs.read_input_chunks(manifest, files, options, progress, batch_size)
        if wait:
            chunks, pending_chunks = tee(chunks)
        batches = run.assign_job_ids(chunk.to_batch(input_spec) for chunk in chunks)
        if wait:
            results = client.stream(batches, timeout=None, result_ttl=result_ttl)
            scored_chunks = (ScoredChunk(next(pending_chunks), verdicts) for verdicts in results)
            print_rows(scored_chunks, format, manifest.classes if manifest else ())
        else:
            for batch in batches:
                print(*client.submit_many([batch], result_ttl=result_ttl), flush=True)
                while blockers:
                    log.warning("the jobs will wait, because %s", blockers.pop(0))
