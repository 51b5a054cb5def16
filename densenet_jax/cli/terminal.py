"""Results on standard output; notes and progress on standard error."""

import sys
import time
from collections.abc import Mapping
from datetime import timedelta
from types import TracebackType
from typing import Any, Self

from densenet_jax.text import metric_text, printable

LOG_SECONDS = 30


def note(text: str) -> None:
    """Print a line on standard error.

    Args:
        text: It may hold users' own words, so its control characters are spelled out.
    """
    print(printable(text), file=sys.stderr, flush=True)


def print_metrics(metrics: Mapping[str, float], prefix: str = "") -> None:
    """Print scores under the original's labels, which users' scripts read.

    Args:
        metrics: The scores, by name.
        prefix: What to put before each name, such as "test ".
    """
    for name, value in metrics.items():
        label = f"  {prefix}{printable(name)}:"
        print(f"{label:<18}\t{metric_text(name, value)}", flush=True)


class Meter:
    """Shows the rate and the time left: as a bar on a terminal, or as occasional lines in a log."""

    def __init__(self) -> None:
        self._activity: str | None = None
        self._bar: Any = None

    def __enter__(self) -> Self:
        return self

    def __exit__(
        self, kind: type | None, error: BaseException | None, trace: TracebackType | None
    ) -> None:
        self.clear()

    def __call__(self, activity: str, done: int, total: int, afterwards: int = 0) -> None:
        """Show progress. The arguments are those of `Observer.progress`."""
        now = time.monotonic()
        if activity != self._activity or done >= total:
            # The first report may include compiling, so the rate is measured from it on.
            self.clear()
            self._activity = activity if done < total else None
            self._first, self._logged_at = (now, done), now
            return
        rate = (done - self._first[1]) / max(now - self._first[0], 1e-9)
        left = _format_duration((total - done) / rate)
        text = f"{100 * done // total}%, {rate:,.1f} examples/s, {left} left"
        if afterwards:
            text += f" ({_format_duration((total - done + afterwards) / rate)} in all)"
        if sys.stderr.isatty():
            self._draw(activity, done, total, text)
        elif now - self._logged_at >= LOG_SECONDS:
            self._logged_at = now
            note(f"{activity}: {text}")

    def clear(self) -> None:
        """Remove the bar, if one is shown."""
        if self._bar is not None:
            self._bar.stop()
            self._bar = None

    def _draw(self, activity: str, done: int, total: int, text: str) -> None:
        if self._bar is None:
            from rich.console import Console
            from rich.progress import BarColumn, Progress

            self._bar = Progress(
                "{task.description}",
                BarColumn(None),
                "{task.fields[text]}",
                console=Console(stderr=True),
                transient=True,
                auto_refresh=False,
                redirect_stdout=False,
                redirect_stderr=False,  # Rich's stand-in would not pass for a terminal.
            )
            self._bar.add_task(activity, total=total, text=text)
            self._bar.start()
            self._bar.console.show_cursor()  # A killed process could not show it again.
        self._bar.update(0, completed=done, text=text, refresh=True)


def _format_duration(seconds: float) -> str:
    return str(timedelta(seconds=round(seconds)))
