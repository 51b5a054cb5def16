"""Running rows of the papers' tables. Until one runs, JAX is not imported."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from densenet_jax.errors import UserError, require_choice, require_counts
from densenet_jax.files.paths import PathLike
from densenet_jax.files.writing import make_folder
from densenet_jax.papers.comparison import Comparison, compare, is_complete, read_results
from densenet_jax.papers.published import ROWS, Row, differences, facts_of, find_row
from densenet_jax.training.history import History

if TYPE_CHECKING:
    from densenet_jax.training.loop import Run
    from densenet_jax.training.observer import Observer

CHANGING = ("epochs", "train_limit", "test_limit", "precision")
HARMLESS = ("data_dir", "devices", "formulation")
MAX_SEEDS = 1000


@dataclass(frozen=True)
class Job:
    """One seed of one row."""

    row: Row
    seed: int
    folder: Path
    options: Mapping[str, Any]

    @property
    def facts(self) -> dict[str, Any]:
        """Those that its history will hold."""
        facts = {**self.row.facts, "seed": self.seed}
        facts |= {name: self.options.get(name, facts[name]) for name in ("epochs", "precision")}
        for name, option in (
            ("training_examples", "train_limit"),
            ("batch_size", "train_limit"),
            ("test_examples", "test_limit"),
        ):
            facts[name] = min(facts[name], self.options.get(option, facts[name]))
        return facts

    @property
    def path(self) -> Path:
        """Of its history. A changed run's name differs, so that it is never in the row's way."""
        changes = [
            f"{name.replace('_', '-')}-{self.options[name]}"
            for name in CHANGING
            if name in self.options and self.options[name] != self.row.facts.get(name)
        ]
        return self.folder / "_".join([self.row.name, *changes, f"seed-{self.seed}.npz"])

    def run(self, observer: "Observer | None" = None) -> "Run":
        from densenet_jax.api import fit

        return fit(
            self.row.architecture,
            self.row.dataset,
            seed=self.seed,
            save_errors=self.path,
            save_weights=make_folder(self.folder / "weights") / self.path.name,
            observer=observer,
            **self.row.options,
            **self.options,
        )


def reproduce(
    rows: str | Iterable[str] = (),
    *,
    seeds: int = 1,
    results: PathLike = "results",
    observer: "Observer | None" = None,
    **options: Any,
) -> Comparison:
    """Run what `results` lacks of the first `seeds` seeds of `rows`, and compare with the papers.

    With no rows, nothing runs and all are compared. `options` are `data_dir`, `devices` and
    `formulation`, and those that make a run fill no row: `epochs`, `train_limit`, `test_limit`
    and `precision`.
    """
    chosen = find_rows(rows)
    for job in unfinished_jobs(chosen, seeds, results, options):
        job.run(observer)
    return compare(results, chosen or ROWS)


def find_rows(names: str | Iterable[str]) -> list[Row]:
    return [*dict.fromkeys(map(find_row, [names] if isinstance(names, str) else names))]


def unfinished_jobs(
    rows: Sequence[Row], seeds: int, results: PathLike, options: Mapping[str, Any]
) -> list[Job]:
    """Every row's first seed comes before any second one."""
    options = {name: value for name, value in options.items() if value is not None}
    for name in options:
        require_choice("option", name, CHANGING + HARMLESS)
    counts = {name: [options[name]] for name in CHANGING if name in options and name != "precision"}
    require_counts(seeds=[seeds], **counts)
    if seeds > MAX_SEEDS:
        raise UserError(f"{seeds:,} seeds are past the limit of {MAX_SEEDS:,}")
    jobs = [Job(row, seed, Path(results), options) for seed in range(seeds) for row in rows]
    finished = list(_finished(results)) if jobs else []
    jobs = [job for job in jobs if all(differences(facts, job.facts) for facts in finished)]
    for job in jobs:
        if job.path.exists():
            raise UserError(f"{job.path} holds something other than its name says: rename it")
    return jobs


def _finished(results: PathLike) -> Iterator[dict[str, Any]]:
    for _, history in read_results(results):
        if isinstance(history, History) and is_complete(history):
            yield facts_of(history)
