"""Shows training progress on stderr."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import timedelta

from rich.console import Console
from rich.progress import Progress, TaskID, TextColumn

from oddsift_trainer.engine import training_context

_LOG_INTERVAL_SECONDS = 10


@contextmanager
def show_training_progress() -> Iterator[training_context.ProgressCallback]:
    """Show a progress bar per stage or, if stderr is not a terminal, periodic log lines."""
    console = Console(stderr=True)
    columns = (*Progress.get_default_columns(), TextColumn("{task.fields[losses]}"))
    bars = Progress(*columns, console=console, disable=not console.is_terminal)
    task_ids: dict[str, TaskID] = {}
    next_log_time = time.monotonic() + _LOG_INTERVAL_SECONDS

    def show_update(update: training_context.ProgressUpdate) -> None:
        nonlocal next_log_time
        losses = f"{update.step:,} images" if update.loss is None else f"loss {update.loss:.4f}"
        if update.validation_loss is not None:
            losses += f", validation {update.validation_loss:.4f}"
        if update.stage not in task_ids:
            bars.start()  # Deferred, so that it does not overwrite earlier log lines.
            task_ids[update.stage] = bars.add_task(
                update.stage, total=update.step_count, losses=losses
            )
        bars.update(task_ids[update.stage], completed=update.step, losses=losses)
        if bars.disable and (update.step == update.step_count or time.monotonic() > next_log_time):
            task, next_log_time = bars.tasks[-1], time.monotonic() + _LOG_INTERVAL_SECONDS
            eta = f", {timedelta(seconds=task.time_remaining)} left" if task.time_remaining else ""
            console.out(f"{update.stage}: {task.percentage:.0f}%, {losses}{eta}")

    try:
        yield show_update
    finally:
        if task_ids and not bars.disable:
            bars.stop()
