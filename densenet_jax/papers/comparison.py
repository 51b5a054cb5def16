"""Our runs beside the papers' tables. A run's stored settings place it, never its file's name."""

import statistics
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from densenet_jax.errors import UserError, in_words
from densenet_jax.files.paths import PathLike
from densenet_jax.papers.published import IMAGENET, ROWS, Row, facts_of, nearest_row
from densenet_jax.text import align_table, metric_text, printable
from densenet_jax.training.history import History, load_history

_LENGTHS = ("epochs", "training_examples", "test_examples")


@dataclass(frozen=True)
class Comparison:
    rows: Sequence[Row]
    errors: Mapping[str, Mapping[str, float]]  # By row's name and seed: test errors, as fractions.
    others: Mapping[str, str]  # By file: what it holds, and why that fills no row.

    def __str__(self) -> str:
        table = [("row", "paper", "original", "ours"), *map(self._cells, self.rows)]
        if self.rows == ROWS:
            table += [
                (f"{model} on ImageNet", f"{error:.1f}", "", "no recipe")
                for model, error in IMAGENET.items()
            ]
        parts = [f"Test error in percent (* second-hand):\n{align_table(table)}"]
        if self.others:
            lines = [printable(f"  {name}: {label}") for name, label in self.others.items()]
            parts.append("\n".join(["Runs that fill no row:", *lines]))
        commands = align_table([(f"  {row.name}", row.command) for row in self.rows], left=2)
        return "\n\n".join([*parts, f"Commands:\n{commands}"])

    def _cells(self, row: Row) -> tuple[str, str, str, str]:
        errors = [100 * error for error in self.errors.get(row.name, {}).values()]
        ours = f"{errors[0]:.2f} (1 seed)" if errors else "not yet run"
        if len(errors) > 1:
            mean, deviation = statistics.mean(errors), statistics.stdev(errors)
            ours = f"{mean:.2f} +- {deviation:.2f} ({len(errors)} seeds)"
        paper = f"{'*' * row.second_hand}{row.paper:.2f}"
        return row.name, paper, f"{row.original or ''}", ours


def read_results(folder: PathLike) -> Iterator[tuple[str, History | UserError]]:
    """Each history in `folder` and each checkpoint below it, or why it cannot be read."""
    folder = Path(folder)
    if folder.exists() and not folder.is_dir():
        raise UserError(f"{folder} is not a folder: name the one that holds the histories")
    for path in sorted({*folder.glob("*.npz"), *folder.glob("*/*.checkpoint.npz")}):
        name = str(path.relative_to(folder))
        try:
            yield name, load_history(path)
        except UserError as error:
            yield name, error


def is_complete(history: History) -> bool:
    return 0 <= history.test.get("error", -1) <= 1 and len(history) == history.settings.get(
        "epochs"
    )


def compare(folder: PathLike, rows: Sequence[Row] = ROWS) -> Comparison:
    errors: dict[str, dict[str, float]] = {}
    others = {}
    for name, history in read_results(folder):
        if isinstance(history, UserError):
            others[name] = str(history)
            continue
        row, changed = nearest_row(history)
        seed = str(history.settings.get("seed"))
        if row is None or changed or not is_complete(history):
            others[name] = f"{_outcome(history)}; {_label(history, row, changed)}"
        elif seed in errors.setdefault(row.name, {}):
            others[name] = f"{_outcome(history)}; repeats seed {seed} of {row.name}"
        else:
            errors[row.name][seed] = history.test["error"]
    return Comparison(rows, errors, others)


def _outcome(history: History) -> str:
    epochs = f"after {len(history)} epoch{'s' * (len(history) != 1)}"
    if "error" in history.test:
        return f"test error {metric_text('error', history.test['error'])} {epochs}"
    if not len(history):
        return "in its first epoch"
    column = history.columns[-1 if len(history.columns) > 2 else 0]
    return f"{column} {metric_text(column, history[column][-1])} {epochs}"


def _label(history: History, row: Row | None, changed: list[str]) -> str:
    if not history.settings:
        return "the file holds no settings"
    facts = facts_of(history)
    if row is None:
        return f"no table has {facts.get('model')} on {facts['dataset']}"
    if not changed:
        return f"unfinished {row.name}"
    shorter = any(
        isinstance(facts.get(name), int | float) and facts[name] < row.facts[name]
        for name in _LENGTHS
    )
    if "recipe" in changed:  # That explains the rest.
        changed = [name for name in changed if name in ("recipe", *_LENGTHS)]
    listed = [
        f"{in_words(name)} {facts.get(name)!s:.60}, not {row.facts[name]}" for name in changed
    ]
    return f"{'shortened' if shorter else 'changed'} {row.name} ({'; '.join(listed)})"
