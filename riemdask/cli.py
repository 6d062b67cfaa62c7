"""The command line. Each command imports its work only when it runs, so --help answers at once."""

import atexit
import functools
import gc
import logging
import sys
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any, Literal, get_args, get_origin

import click
from tqdm import tqdm

from riemdask._imports import collections_held
from riemdask._version import __version__
from riemdask.errors import RiemdaskWarning
from riemdask.pipeline.cluster.forking import workers_warming
from riemdask.pipeline.exits import describe_failure, stopping_on_signals
from riemdask.storage.options import InputOptions, parse_options

if TYPE_CHECKING:
    from riemdask.pipeline.sections import RunConfig

logger = logging.getLogger("riemdask")

_EXIT_CODES = """\b
Exit codes:
  0  success                  3  no convergence
  1  another failure          4  cluster failure
  2  bad input or settings    5  the output is in use by another run"""
_ALLOCATIONS_PER_COLLECTION = 50_000
_METAVARS = {
    "columns": "COLUMNS",
    "drop": "COLUMNS",
    "label": "COLUMN_OR_FILE",
    "target": "COLUMNS_OR_FILE",
    "id": "COLUMN",
    "header": "ROW",
    "skip_rows": "ROW",
}

_files = click.argument("files", nargs=-1, required=True, metavar="FILE...")
_workers = click.option(
    "--workers", type=click.IntRange(min=1), metavar="N", help="The number of workers to start."
)
_scheduler = click.option(
    "--scheduler", metavar="ADDRESS", help="Join this Dask scheduler: its address, or its file."
)


def input_flags(command: Callable[..., Any]) -> Callable[..., Any]:
    """Give a click command a flag for each reading option; it receives them as `options`."""

    @functools.wraps(command)
    def with_options(**arguments: Any) -> Any:
        flags = {name: arguments.pop(name) for name in InputOptions.model_fields}
        given = {
            name: value
            for name, value in flags.items()
            if value not in (None, ()) and value is not False
        }
        return command(options=parse_options(given), **arguments)

    for name, field in reversed(InputOptions.model_fields.items()):
        kind: Any = field.annotation
        repeats = get_origin(kind) is list
        settings: dict[str, Any] = {"multiple": repeats, "metavar": _METAVARS.get(name)}
        if kind is bool:
            settings = {"is_flag": True}
        elif int in get_args(kind):
            settings["type"] = int
        elif get_origin(kind) is Literal:
            settings["type"] = click.Choice(get_args(kind))
        text = f"{field.description}{' Can be repeated.' * repeats}"
        click.option(f"--{name.replace('_', '-')}", name, help=text, **settings)(with_options)
    return with_options


class _Console(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        prefix = "Warning: " if record.levelno == logging.WARNING else ""
        if not sys.stderr.isatty():
            stamp = logging.Formatter().formatTime(record, "%Y-%m-%d %H:%M:%S")
            prefix = f"{stamp} {prefix}"
        try:
            # Through tqdm, which moves a bar out of the line's way.
            tqdm.write(prefix + self.format(record), file=sys.stderr)
        except OSError:
            self.handleError(record)


def _show_warning(message: Any, category: type[Warning], *args: Any, **more: Any) -> None:
    """Other libraries' warnings are about our code, not about the user's data."""
    if issubclass(category, RiemdaskWarning):
        logger.warning("%s", message)
    else:
        logger.debug("%s: %s", category.__name__, message)


def _start_logging(level: int) -> None:
    logger.handlers = [_Console()]
    logger.setLevel(level)
    logger.propagate = False
    warnings.showwarning = _show_warning


class _Commands(click.Group):
    """Ends every failure with one message and its exit code."""

    def invoke(self, context: click.Context) -> Any:
        try:
            with stopping_on_signals():
                return super().invoke(context)
        except (click.ClickException, click.exceptions.Exit, BrokenPipeError, SystemExit):
            raise
        except BaseException as error:
            logger.debug("The traceback:", exc_info=True)
            state, code, message = describe_failure(error)
            click.echo(f"Error: {message}" if state == "failed" else message, err=True)
            sys.exit(code)

    def list_commands(self, context: click.Context) -> list[str]:
        return list(self.commands)


@click.group(
    cls=_Commands, epilog=_EXIT_CODES, context_settings={"help_option_names": ["-h", "--help"]}
)
@click.version_option(__version__, prog_name="riemdask")
@click.option("--quiet", "-q", is_flag=True, help="Show no progress: only warnings and results.")
@click.option("--verbose", "-v", is_flag=True, help="Show Dask's logs, and tracebacks.")
def main(quiet: bool, verbose: bool) -> None:
    """Statistics under a learned Riemannian metric, at scale.

    From a table to a report: `riemdask init FILE`, then `riemdask run riemdask.toml`.
    For new rows: `riemdask predict riemdask-results FILE`.
    """
    _start_logging(logging.DEBUG if verbose else logging.WARNING if quiet else logging.INFO)
    # Collecting among the libraries' objects takes a second: while importing, and again at exit.
    gc.set_threshold(_ALLOCATIONS_PER_COLLECTION)
    atexit.register(gc.freeze)


@contextmanager
def _loading() -> Iterator[None]:
    """For imports, whose objects last as long as the command and so need never be collected."""
    with collections_held():
        yield
        gc.freeze()


@main.command()
@click.option(
    "--output", default="riemdask-demo", show_default=True, metavar="DIR", help="Where to write."
)
@_workers
def demo(output: str, workers: int | None) -> None:
    """Map and classify scikit-learn's bundled digits."""
    click.get_current_context().with_resource(workers_warming())
    with _loading():
        from riemdask.pipeline.commands.demo import write_demo
        from riemdask.pipeline.config_file import load_config

    _run(load_config(write_demo(output), workers=workers))


@main.command()
@_files
@click.option(
    "--config", default="riemdask.toml", show_default=True, metavar="FILE", help="Where to write."
)
@click.option("--force", is_flag=True, help="Replace a configuration that exists.")
@input_flags
def init(files: tuple[str, ...], config: str, force: bool, options: InputOptions) -> None:
    """Write a commented configuration that fits your data."""
    with _loading():
        from riemdask.pipeline.commands.init import init as write_configuration

    click.echo(write_configuration(files, config, options, force=force))


@main.command(epilog=_EXIT_CODES)
@click.argument("config", metavar="CONFIG.toml")
@click.option(
    "--input", "inputs", multiple=True, metavar="PATH", help="Replace input.path. Can be repeated."
)
@click.option("--output", metavar="DIR", help="Replace output.path.")
@_workers
@_scheduler
def run(config: str, **overrides: Any) -> None:
    """Run a configuration, or bring its results up to date.

    Only stages whose input or settings have changed are done again, and a run that was
    interrupted goes on from its last iteration.
    """
    if overrides["scheduler"] is None:
        click.get_current_context().with_resource(workers_warming())
    with _loading():
        from riemdask.pipeline.config_file import load_config

    _run(load_config(config, **overrides))


@main.command(epilog=_EXIT_CODES)
@click.argument("results", metavar="RESULTS")
@_files
@click.option(
    "--output", metavar="FILE", help="A .csv or .parquet file, in place of standard output."
)
@click.option("--force", is_flag=True, help="Replace a file that this command didn't write.")
@input_flags
def predict(
    results: str, files: tuple[str, ...], output: str | None, force: bool, options: InputOptions
) -> None:
    """Write a run's predictions for every row of new files.

    RESULTS is the run's output folder, which is only read. Columns are matched by name, and a
    column of labels or targets is not needed.
    """
    with _loading():
        from riemdask.pipeline.commands.predict import predict as write_predictions

    click.echo(write_predictions(results, files, options, output, force=force), err=True)


@main.command()
@click.argument("folder", metavar="DIR")
def status(folder: str) -> None:
    """Show what is done, running or failed in an output folder.

    The exit code is that of the newest run, or 0 while it is running.
    """
    from riemdask.pipeline.commands.status import read_status

    found = read_status(folder)
    click.echo(found)
    sys.exit(found.exit_code)


@main.command()
@_files
@click.argument("store", metavar="STORE.zarr")
@input_flags
def ingest(files: tuple[str, ...], store: str, options: InputOptions) -> None:
    """Copy data files into a chunked, checksummed zarr store."""
    with _loading():
        from riemdask.pipeline.ingest import describe
        from riemdask.pipeline.ingest import ingest as copy_to_store

    click.echo(describe(copy_to_store(files, store, options)))
    click.echo(f"Wrote {store}.")


@main.command()
@_files
@click.option("--output", metavar="DIR", help="Also write the whole table and a report here.")
@click.option(
    "--pair",
    "pairs",
    nargs=2,
    multiple=True,
    metavar="A B",
    help="Only this pair. Can be repeated.",
)
@click.option(
    "--given",
    multiple=True,
    metavar="COLUMN",
    help="Measure what is left once this column is accounted for. Can be repeated.",
)
@click.option(
    "--split",
    type=click.Choice(["auto", "random", "blocked"]),
    default="auto",
    help="Take the rows as independent (random), as a series (blocked), or decide pair by pair.",
)
@click.option("--seed", type=click.IntRange(0, 2**32 - 1), default=0, metavar="N", help="The seed.")
@click.option(
    "--top",
    type=click.IntRange(min=0),
    default=20,
    metavar="N",
    help="Print the strongest N pairs (20), or all for 0.",
)
@_workers
@_scheduler
@input_flags
def correlate(
    files: tuple[str, ...],
    options: InputOptions,
    pairs: tuple[tuple[str, str], ...],
    workers: int | None,
    scheduler: str | None,
    **settings: Any,
) -> None:
    """Find linear and nonlinear dependence between columns.

    All pairs are tested, or each column against --target.
    """
    with _loading():
        from riemdask.pipeline.cluster.settings import ClusterSettings
        from riemdask.pipeline.commands.correlate import correlate_file

    cluster = None
    if workers is not None or scheduler is not None:
        cluster = ClusterSettings().overridden(workers=workers, scheduler=scheduler)
    chosen = list(pairs) or None
    click.echo(correlate_file(files, options, pairs=chosen, cluster=cluster, **settings))


def _run(config: "RunConfig") -> None:
    from riemdask.pipeline.publish import headlines
    from riemdask.pipeline.run import run as run_pipeline

    finished = run_pipeline(config)
    if finished.is_new:
        click.echo("\n".join(headlines(finished.summary)))
    else:
        click.echo(
            f"Nothing has changed since run {finished.summary['run']}: no geodesics were solved, "
            "and its results are up to date."
        )
    if page := finished.summary.get("explore"):
        click.echo(f"Interactive map, with rows of your data: {config.output.path}/{page['file']}")
    click.echo(f"Report: {config.output.path}/report.html")
