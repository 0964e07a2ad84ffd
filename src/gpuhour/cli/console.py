"""Results go to stdout; progress, warnings and errors to stderr."""

import os
import re
import sys
import textwrap
import time
from collections.abc import Iterable

from gpuhour.model.report import Imported, Notice, Report
from gpuhour.model.times import format_time
from gpuhour.render import render_report
from gpuhour.render.words import plural, printable
from gpuhour.services.progress import Progress

_BAR = 30
_LOGGED_STEPS = 5
_HINT = re.compile(r"(`|^  )gpuhour(?= [a-z])")

program = "gpuhour"  # as the user typed it, which the commands that messages suggest follow


def out(text: str) -> None:
    sys.stdout.flush()
    sys.stdout.buffer.write(text.encode("utf-8", "replace"))
    sys.stdout.buffer.flush()


def say(message: str) -> None:
    message = _HINT.sub(rf"\1{program}", message)
    print(("\r\x1b[K" if sys.stderr.isatty() else "") + printable(message), file=sys.stderr)


def fail(message: str) -> None:
    say(f"error: {' '.join(message.splitlines())}")


def warn(notices: Iterable[Notice]) -> None:
    for notice in notices:
        text = f"warning: {notice.message}"
        for line in textwrap.wrap(
            text, 100, subsequent_indent="  ", break_long_words=False, break_on_hyphens=False
        ):
            say(line)


def log_to_stderr() -> None:
    import logging

    class Lines(logging.Handler):
        def emit(self, record: logging.LogRecord) -> None:
            level = "warning: " * (record.levelno >= logging.WARNING)
            say(f"{format_time(int(time.time()))} {level}{record.getMessage()}")
            if record.exc_info:
                print(logging.Formatter().formatException(record.exc_info), file=sys.stderr)

    logger = logging.getLogger("gpuhour")
    logger.addHandler(Lines())
    logger.setLevel(logging.INFO)


def has_color() -> bool:
    return sys.stdout.isatty() and not os.environ.get("NO_COLOR")


def show(report: Report, format: str, after: Iterable[str] = ()) -> None:
    """The report is out before any time goes into what follows it."""
    out(render_report(report, format, color=has_color()))
    for text in after:
        out(text)
    warn(report.warnings)


def show_import(result: Imported) -> None:
    counts = {
        "node": result.nodes,
        "GPU pod": result.gpu_pods,
        "measured device": result.devices,
        "model server": result.model_servers,
        "other object": result.objects,
        "rate": result.rates,
        "bill row": result.bill_rows,
    }
    read = ", ".join(plural(f"{count:,}", noun) for noun, count in counts.items() if count) or "nothing new"
    where = f" for the cluster {result.cluster}" if result.cluster else ""
    done = (
        f"Imported {read}{where}." if result.changed else f"Read {read}{where}; the workspace is unchanged."
    )
    out(printable(done) + "\n")
    warn(result.warnings)


class ConsoleProgress(Progress):
    """A bar on a terminal; in a log, a few lines, and none for the quick steps of a report."""

    def __init__(self, log: bool) -> None:
        self._log = log
        self._logged: dict[str, int] = {}

    def say(self, message: str) -> None:
        say(message)

    def step(self, task: str, done: int, total: int) -> None:
        if sys.stderr.isatty():
            filled = _BAR * done // total
            bar = f"{task} [{'#' * filled:<{_BAR}}] {done / total:.0%}" if done < total else ""
            print(f"\r\x1b[K{bar}", end="", file=sys.stderr, flush=True)
        elif (
            self._log
            and task != "Pricing"
            and (reached := _LOGGED_STEPS * done // total) > self._logged.get(task, 0)
        ):
            self._logged[task] = reached
            say(f"{task}: {done / total:.0%}")
