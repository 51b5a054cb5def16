"""Comparing our runs with the papers' tables. A run's stored settings decide its row."""

import statistics
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from densenet_jax.errors import UserError, in_words
from densenet_jax.files.paths import PathLike, locate
from densenet_jax.papers.published import (
    IMAGENET,
    ROW_PRODUCTS,
    ROWS,
    Row,
    collect_facts,
    find_nearest_row,
)
from densenet_jax.text import align_table, metric_text, printable
from densenet_jax.training.history import History, load_history

_LENGTHS = ("epochs", "training_examples", "test_examples")


@dataclass(frozen=True)
class Comparison:
    """Our test errors beside the papers'. It prints as a table."""

    rows: Sequence[Row]
    # Test errors as fractions: by the row's name, then the products' type, and then the seed.
    by_products: Mapping[str, Mapping[str, Mapping[str, float]]]
    others: Mapping[str, str]  # For each file that fills no row: what it holds, and why not.

    @property
    def errors(self) -> dict[str, Mapping[str, float]]:
        """Test errors by row and seed, from each row's runs with the most exact products."""
        return {
            name: runs[min(runs, key=ROW_PRODUCTS.index)] for name, runs in self.by_products.items()
        }

    def __str__(self) -> str:
        table = [("row", "paper", "original", "ours"), *map(self._fill_cells, self.rows)]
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

    def _fill_cells(self, row: Row) -> tuple[str, str, str, str]:
        runs = self.by_products.get(row.name, {})
        means = [_average_seeds(runs[each], each) for each in ROW_PRODUCTS if each in runs]
        ours = "; ".join(means) or "not yet run"
        paper = f"{'*' * row.second_hand}{row.paper:.2f}"
        return row.name, paper, f"{row.original or ''}", ours


def read_results(folder: PathLike) -> Iterator[tuple[str, History | UserError]]:
    """Read each history in a folder, and each checkpoint in the folders one level below.

    Args:
        folder: The folder, which need not exist.

    Yields:
        Each file's name within the folder, with its history or the reason why it cannot be read.
    """
    folder = locate(folder)
    if folder.path.exists() and not folder.path.is_dir():
        raise UserError(f"{folder} is not a folder: name the one that holds the histories")
    for path in sorted({*folder.path.glob("*.npz"), *folder.path.glob("*/*.checkpoint.npz")}):
        name = str(path.relative_to(folder.path))
        try:
            yield name, load_history(folder / name)
        except UserError as error:
            yield name, error


def is_complete(history: History) -> bool:
    """Tell whether a run reached its end.

    Args:
        history: The run.

    Returns:
        Whether it has all its epochs and a final test error.
    """
    is_tested = 0 <= history.test.get("error", -1) <= 1
    return is_tested and len(history) == history.settings.get("epochs")


def compare(folder: PathLike, rows: Sequence[Row] = ROWS) -> Comparison:
    """Sort the runs in a folder into the papers' rows.

    Args:
        folder: The folder of histories.
        rows: The rows that the printed table shows.

    Returns:
        The comparison.
    """
    errors: dict[str, dict[str, dict[str, float]]] = {}
    others = {}
    for name, history in read_results(folder):
        if isinstance(history, UserError):
            others[name] = str(history)
            continue
        row, changed = find_nearest_row(history)
        seed, products = str(history.settings.get("seed")), collect_facts(history)["products"]
        if row is None or changed or not is_complete(history):
            others[name] = f"{_describe_outcome(history)}; {_explain_misfit(history, row, changed)}"
        elif seed in errors.setdefault(row.name, {}).setdefault(products, {}):
            others[name] = f"{_describe_outcome(history)}; repeats seed {seed} of {row.name}"
        else:
            errors[row.name][products][seed] = history.test["error"]
    return Comparison(rows, errors, others)


def _average_seeds(by_seed: Mapping[str, float], products: str) -> str:
    errors = [100 * error for error in by_seed.values()]
    if len(errors) == 1:
        return f"{errors[0]:.2f} (1 seed, {products})"
    mean, deviation = statistics.mean(errors), statistics.stdev(errors)
    return f"{mean:.2f} +- {deviation:.2f} ({len(errors)} seeds, {products})"


def _describe_outcome(history: History) -> str:
    epochs = f"after {len(history)} epoch{'s' * (len(history) != 1)}"
    if "error" in history.test:
        return f"test error {metric_text('error', history.test['error'])} {epochs}"
    if not len(history):
        return "in its first epoch"
    column = history.columns[-1 if len(history.columns) > 2 else 0]
    return f"{column} {metric_text(column, history[column][-1])} {epochs}"


def _explain_misfit(history: History, row: Row | None, changed: list[str]) -> str:
    """Say why a run fills no row, given the nearest row and the facts that differ from it."""
    if not history.settings:
        return "the file holds no settings"
    facts = collect_facts(history)
    if row is None:
        return f"no table has {facts.get('model')} on {history.context.get('dataset')}"
    if not changed:
        return f"unfinished {row.name}"
    shorter = any(
        isinstance(facts.get(name), int | float) and facts[name] < row.facts[name]
        for name in _LENGTHS
    )
    if "recipe" in changed:  # Another recipe implies many other settings, so list only its name.
        changed = [name for name in changed if name in ("recipe", *_LENGTHS)]
    listed = [
        f"{in_words(name)} {facts.get(name)!s:.60}, not {row.facts[name]}" for name in changed
    ]
    return f"{'shortened' if shorter else 'changed'} {row.name} ({'; '.join(listed)})"
