"""Log lines on standard error: short on a terminal, and with the time in a log file."""

import logging
import sys
import warnings
from typing import Any

from tqdm import tqdm

from riemdask.errors import RiemdaskWarning

logger = logging.getLogger("riemdask")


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


def start_logging(level: int) -> None:
    logger.handlers = [_Console()]
    logger.setLevel(level)
    logger.propagate = False
    warnings.showwarning = _show_warning


def _show_warning(message: Any, category: type[Warning], *args: Any, **more: Any) -> None:
    """Other libraries' warnings are about our code, not about the user's data."""
    if issubclass(category, RiemdaskWarning):
        logger.warning("%s", message)
    else:
        logger.debug("%s: %s", category.__name__, message)
