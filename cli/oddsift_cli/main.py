"""The entry point: command registration, logging, and error reporting."""

import io
import logging
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Annotated

import typer

from oddsift.errors import OddsiftError
from oddsift_cli.commands import admin, calibrate, evaluate, models, scan, serve, submit, train
from oddsift_cli.demo.command import run_demo, run_demo_stream
from oddsift_cli.output.text import escape_message
from oddsift_cli.settings import apply_settings_file

app = typer.Typer(
    no_args_is_help=True,
    add_completion=False,
    # Typer's tracebacks can print local variables, and one of them is the Redis URL.
    pretty_exceptions_enable=False,
)
_COMMANDS_BY_PANEL: dict[str, dict[str, Callable[..., None]]] = {
    "Demo": {"demo": run_demo, "demo-stream": run_demo_stream},
    "Models, without Redis": {
        "train": train.run_training,
        "calibrate": calibrate.run_calibration,
        "evaluate": evaluate.run_evaluation,
        "report": evaluate.create_report,
        "scan": scan.scan_files,
    },
    "Serving": {
        "publish": models.publish_model,
        "worker": serve.run_worker,
        "submit": submit.submit_files,
        "web": serve.run_web_server,
    },
    "Administration": {
        "status": admin.show_status,
        "failed": admin.manage_failed_jobs,
        "models": models.show_models,
        "rollback": models.roll_back_model,
        "drop-group": admin.drop_group,
        "purge": admin.run_purge,
    },
}
for panel, commands in _COMMANDS_BY_PANEL.items():
    for name, command in commands.items():
        app.command(name, rich_help_panel=panel)(command)


def _print_version(is_requested: bool) -> None:
    if is_requested:
        from importlib.metadata import version

        print(version("oddsift"))
        raise typer.Exit


class _EscapingFormatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        return escape_message(super().format(record))


@app.callback()
def configure_app(
    context: typer.Context,
    settings: Annotated[
        Path | None,
        typer.Option(envvar="ODDSIFT_SETTINGS", help="A YAML file of defaults for the options."),
    ] = None,
    _version: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Print oddsift's version.")
    ] = False,
) -> None:
    """Detect anomalous images in a stream, at a false-alarm rate that you choose."""
    timestamp = "%(asctime)s " if context.invoked_subcommand in ("worker", "web") else ""
    handler = logging.StreamHandler()
    handler.setFormatter(_EscapingFormatter(f"{timestamp}%(message)s"))
    logging.basicConfig(handlers=[handler])
    for package in ("cli", "server", "trainer", "worker"):
        logging.getLogger(f"oddsift_{package}").setLevel(logging.INFO)
    logging.getLogger("oddsift.readers").setLevel(logging.INFO)
    if settings:
        apply_settings_file(context, settings)


def main() -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):  # The locale may not encode every file name.
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        app(prog_name="oddsift")
    except OddsiftError as error:
        sys.exit(escape_message(f"error: {error}"))
