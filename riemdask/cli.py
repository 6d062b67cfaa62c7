"""The command line. Each command imports its work only when it runs, so --help answers at once."""

import logging
import sys
from typing import TYPE_CHECKING, Any

import click

from riemdask._version import __version__
from riemdask.pipeline.commands.console import start_logging
from riemdask.pipeline.commands.exits import describe_failure, stopping_on_signals
from riemdask.pipeline.commands.flags import input_flags

if TYPE_CHECKING:
    from riemdask.pipeline.config.sections import RunConfig
    from riemdask.storage.options import InputOptions

logger = logging.getLogger("riemdask")

_EXIT_CODES = """\b
Exit codes:
  0  success                  3  no convergence
  1  another failure          4  cluster failure
  2  bad input or settings    5  the output is in use by another run"""

_files = click.argument("files", nargs=-1, required=True, metavar="FILE...")
_workers = click.option(
    "--workers", type=click.IntRange(min=1), metavar="N", help="The number of workers to start."
)
_scheduler = click.option(
    "--scheduler", metavar="ADDRESS", help="Join this Dask scheduler: its address, or its file."
)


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
    """
    start_logging(logging.DEBUG if verbose else logging.WARNING if quiet else logging.INFO)


@main.command()
@click.option(
    "--output", default="riemdask-demo", show_default=True, metavar="DIR", help="Where to write."
)
@_workers
def demo(output: str, workers: int | None) -> None:
    """Run the whole pipeline on scikit-learn's bundled digits."""
    from riemdask.pipeline.commands.demo import write_demo
    from riemdask.pipeline.config.file import load_config

    _run(load_config(write_demo(output), workers=workers))


@main.command()
@_files
@click.option(
    "--config", default="riemdask.toml", show_default=True, metavar="FILE", help="Where to write."
)
@click.option("--force", is_flag=True, help="Replace a configuration that exists.")
@input_flags
def init(files: tuple[str, ...], config: str, force: bool, options: "InputOptions") -> None:
    """Write a commented configuration that fits your data."""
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
    from riemdask.pipeline.config.file import load_config

    _run(load_config(config, **overrides))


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
def ingest(files: tuple[str, ...], store: str, options: "InputOptions") -> None:
    """Copy data files into a chunked, checksummed zarr store."""
    from riemdask.pipeline.commands.input_text import describe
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
    "--split",
    type=click.Choice(["random", "blocked"]),
    default="random",
    help="Use blocked for rows in an order, such as a time series.",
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
    options: "InputOptions",
    pairs: tuple[tuple[str, str], ...],
    workers: int | None,
    scheduler: str | None,
    **settings: Any,
) -> None:
    """Find linear and nonlinear dependence between columns.

    All pairs are tested, or each column against --target.
    """
    from riemdask.pipeline.commands.correlate import correlate_file
    from riemdask.pipeline.config.cluster import ClusterSettings

    cluster = None
    if workers is not None or scheduler is not None:
        cluster = ClusterSettings().overridden(workers=workers, scheduler=scheduler)
    chosen = list(pairs) or None
    click.echo(correlate_file(files, options, pairs=chosen, cluster=cluster, **settings))


def _run(config: "RunConfig") -> None:
    from riemdask.pipeline.commands.run import run as run_pipeline
    from riemdask.pipeline.commands.run_text import headlines

    finished = run_pipeline(config)
    if finished.is_new:
        click.echo("\n".join(headlines(finished.summary)))
    else:
        click.echo(
            f"Nothing has changed since run {finished.summary['run']}: no geodesics were solved, "
            "and its results are up to date."
        )
    click.echo(f"Report: {config.output.path}/report.html")
