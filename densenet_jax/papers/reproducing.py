"""Running rows of the papers' tables. JAX is imported only when a row is trained."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from densenet_jax.errors import UserError, require_choice, require_counts
from densenet_jax.files.paths import Location, PathLike, locate
from densenet_jax.files.writing import make_folder
from densenet_jax.papers.comparison import Comparison, compare, is_complete, read_results
from densenet_jax.papers.published import ROWS, Row, collect_facts, find_differences, find_row
from densenet_jax.training.history import History, load_history

if TYPE_CHECKING:
    from densenet_jax.training.fit import Run
    from densenet_jax.training.observer import Observer

# These options change a run's result, and so its files' names. The harmless ones do not.
CHANGING = ("epochs", "train_limit", "test_limit", "precision")
HARMLESS = ("data_dir", "devices", "formulation")
MAX_SEEDS = 1000


@dataclass(frozen=True)
class Job:
    """One seed of one row."""

    row: Row
    seed: int
    folder: Location
    options: Mapping[str, Any]

    @property
    def facts(self) -> dict[str, Any]:
        """The facts that its history will hold."""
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
    def name(self) -> str:
        """The name of its files. It shows each changed option, so that no two runs share one."""
        changes = [
            f"{name.replace('_', '-')}-{self.options[name]}"
            for name in CHANGING
            if name in self.options and self.options[name] != self.row.facts.get(name)
        ]
        return "_".join([self.row.name, *changes, f"seed-{self.seed}.npz"])

    @property
    def path(self) -> Location:
        """Where its history goes."""
        return self.folder / self.name

    @property
    def weights_path(self) -> Location:
        """Where its model goes."""
        return self.folder / "weights" / self.name

    def matches(self, history: History) -> bool:
        """Tell whether a history is that of this job.

        Args:
            history: Any run's history.

        Returns:
            Whether it has this job's settings, seed and data.
        """
        facts, wanted = collect_facts(history), self.facts
        if facts["products"] == wanted["precision"]:  # A CPU gives float32 when asked for TF32.
            del wanted["precision"]
        return not find_differences(facts, wanted)

    def run(self, observer: "Observer | None" = None) -> "Run":
        """Train this job, or resume it.

        Args:
            observer: Is told of the run's progress.

        Returns:
            The finished run.
        """
        from densenet_jax.training.fit import fit

        make_folder(self.folder / "weights")
        return fit(
            self.row.architecture,
            self.row.dataset,
            seed=self.seed,
            save_errors=self.path,
            save_weights=self.weights_path,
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
    """Run rows of the papers' tables, and compare our errors with theirs.

    Finished runs are skipped, and stopped ones resume.

    Args:
        rows: The names of the rows. With none, nothing runs and all rows are compared.
        seeds: How many seeds to run, counting from 0.
        results: The folder of the histories. The models go into its folder `weights`.
        observer: Is told of each run's progress.
        **options: `data_dir`, `devices`, `formulation`, `precision`, `epochs`, `train_limit` and
            `test_limit`, as `fit` takes them. A shortened run, or one in bfloat16, fills no row.

    Returns:
        The comparison.
    """
    chosen, results = find_rows(rows), locate(results)
    for job in unfinished_jobs(chosen, seeds, results, options):
        job.run(observer)
    return compare(results, chosen or ROWS)


def find_rows(names: str | Iterable[str]) -> list[Row]:
    """Look up rows by name.

    Args:
        names: One name or several.

    Returns:
        Each named row once, in the order given.
    """
    return [*dict.fromkeys(map(find_row, [names] if isinstance(names, str) else names))]


def unfinished_jobs(
    rows: Sequence[Row], seeds: int, results: PathLike, options: Mapping[str, Any]
) -> list[Job]:
    """List the runs that a folder still lacks, and refuse any that would replace another's files.

    Args:
        rows: The rows to run.
        seeds: How many seeds of each to run.
        results: The folder of the histories.
        options: As `reproduce` takes them.

    Returns:
        The jobs, with every row's first seed before any row's second.
    """
    options = {name: value for name, value in options.items() if value is not None}
    for name in options:
        require_choice("option", name, CHANGING + HARMLESS)
    counts = {name: [options[name]] for name in CHANGING if name in options and name != "precision"}
    require_counts(seeds=[seeds], **counts)
    if seeds > MAX_SEEDS:
        raise UserError(f"{seeds:,} seeds are past the limit of {MAX_SEEDS:,}")
    if "data_dir" in options:  # An observer may change the working folder between two jobs.
        options["data_dir"] = locate(options["data_dir"])
    folder = locate(results)
    jobs = [Job(row, seed, folder, options) for seed in range(seeds) for row in rows]
    finished = list(_read_finished(folder)) if jobs else []
    jobs = [job for job in jobs if not any(map(job.matches, finished))]
    for job in jobs:
        _refuse_other_files(job)
    return jobs


def _refuse_other_files(job: Job) -> None:
    """Refuse now what training would refuse, perhaps days later and after other jobs."""
    if job.path.path.exists():
        raise UserError(f"{job.path} holds something other than its name says: rename it")
    if job.weights_path.path.exists():
        with suppress(UserError):  # Weights of version 0.2.0 hold no history.
            if job.matches(load_history(job.weights_path)):
                return  # Training will find the run finished, and write its history again.
        raise UserError(
            f"{job.weights_path} does not record that it is this run's, and would be lost: "
            f"move it away, or put its history back at {job.path}"
        )


def _read_finished(results: PathLike) -> Iterator[History]:
    for _, history in read_results(results):
        if isinstance(history, History) and is_complete(history):
            yield history
