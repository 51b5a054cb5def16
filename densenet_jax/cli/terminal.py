"""Results on standard output; notes and progress on standard error."""

import json
import math
import sys
import time
from collections.abc import Mapping
from datetime import timedelta
from types import TracebackType
from typing import TYPE_CHECKING, Any, Self

from densenet_jax.text import metric_text, printable

if TYPE_CHECKING:  # `--help` does not wait for NumPy.
    from densenet_jax.tasks import Task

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
        _print_line(prefix + name, metric_text(name, value))


def print_scores(
    metrics: Mapping[str, float], task: "Task", baseline: str = "", prefix: str = "test "
) -> None:
    """Print final scores, and then their intervals. A score's line thus ends in its value.

    Args:
        metrics: The counts, the scores and their intervals, by name.
        task: That of the model, which names the positive class.
        baseline: What `train` says of always guessing. Its scores then begin with the loss, as the
            original's do, and not with the count.
        prefix: What to put before each score's name.
    """
    hidden = (
        "lower ",
        "upper ",
        "positives",
        "threshold",
        "groups",
        *["examples"] * bool(baseline),
    )
    print_metrics({name: x for name, x in metrics.items() if not name.startswith(hidden)}, prefix)
    for label, name in _name_positive_class(metrics, task).items():
        _print_line(label, name)
    print_metrics({name: x for name, x in metrics.items() if name.startswith("threshold")})
    if baseline:
        _print_line(f"baseline {task.headline}", baseline, width=0)
    if "lower loss" not in metrics:
        note("note: an earlier release tested this run; `evaluate` gives its scores' intervals")
        return
    print("95% intervals" + ", by group" * ("groups" in metrics) + ":")
    for name in metrics:
        if f"lower {name}" in metrics:
            ends = (metric_text(name, metrics[f"{end} {name}"]) for end in ("lower", "upper"))
            text = f"{' to '.join(ends)} ({_describe_evidence(name, metrics)})"
            print(f"  {printable(name):<17}\t{text}", flush=True)


def print_json(metrics: Mapping[str, float], task: "Task") -> None:
    """Print what `print_scores` does, as one JSON object. What is not finite becomes null.

    Args:
        metrics: As for `print_scores`.
        task: As for `print_scores`.
    """
    numbers = {name: value if math.isfinite(value) else None for name, value in metrics.items()}
    print(json.dumps(numbers | _name_positive_class(metrics, task)))


def _print_line(label: str, text: str, width: int = 18) -> None:
    print(f"{f'  {printable(label)}:':<{width}}\t{printable(text)}", flush=True)


def _name_positive_class(metrics: Mapping[str, float], task: "Task") -> dict[str, str]:
    """Name the positive class, if any score refers to it."""
    from densenet_jax.tasks import Classification

    if isinstance(task, Classification) and "positives" in metrics:
        return {"positive class": task.names[task.positive_index]}
    return {}


def _describe_evidence(name: str, metrics: Mapping[str, float]) -> str:
    """Say how many examples a score rests on."""
    score, space, label = name.partition(" ")
    examples, positives = metrics["examples"], metrics.get(f"positives{space}{label}")
    counts = {"example": examples}
    if positives is not None and score in ("auc", "sensitivity", "specificity"):
        counts = {"positive": positives} if score != "specificity" else {}
        counts |= {"negative": examples - positives} if score != "sensitivity" else {}
    text = ", ".join(f"{count:,} {unit}{'s' * (count != 1)}" for unit, count in counts.items())
    if (groups := metrics.get("groups")) and "example" in counts:
        return f"{text} in {groups:,} group{'s' * (groups != 1)}"
    return text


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
