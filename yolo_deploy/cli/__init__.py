"""The `yolo-deploy` command. Each module imports what it needs only when its command runs."""

import io
import logging
import os
import signal
import sys
import warnings
from typing import Annotated

import typer

from yolo_deploy import __version__
from yolo_deploy.cli import bench, demo, detect, doctor, export, info, train, val
from yolo_deploy.cli.shared import complain
from yolo_deploy.core.errors import YoloDeployError
from yolo_deploy.core.text import printable

app = typer.Typer(
    add_completion=False,
    no_args_is_help=True,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
)
for command in (
    demo.demo,
    export.export,
    detect.detect,
    val.val,
    bench.bench,
    train.train,
    info.info,
    doctor.doctor,
):
    app.command()(command)


def _show_version(wanted: bool) -> None:
    if wanted:
        print(__version__)
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[
        bool,
        typer.Option("--version", callback=_show_version, is_eager=True, help="Show the version."),
    ] = False,
) -> None:
    """Verified exports and fast inference for YOLO detectors."""


class _Notes(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        print(
            printable(record.getMessage()),
            file=sys.stderr if record.levelno > logging.INFO else sys.stdout,
            flush=True,
        )


def main(arguments: list[str] | None = None) -> None:
    """Exits with 0 when done, 1 when a check failed, and 2 for bad input or usage."""
    os.environ.setdefault("OPENCV_LOG_LEVEL", "OFF")  # We report a bad picture ourselves.
    warnings.filterwarnings("ignore", module="PIL")
    if isinstance(sys.stdout, io.TextIOWrapper):  # A label need not fit the terminal's encoding.
        sys.stdout.reconfigure(errors="backslashreplace")
    logger = logging.getLogger("yolo_deploy")
    logger.handlers, logger.level = [_Notes()], logging.INFO
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # Files are closed as for Ctrl-C.
    try:
        app(arguments, prog_name="yolo-deploy")
    except YoloDeployError as error:
        complain(error)
        sys.exit(error.exit_status)
    except OSError as error:
        complain(f"{error.filename}: {error.strerror}" if error.filename else error)
        sys.exit(2)
