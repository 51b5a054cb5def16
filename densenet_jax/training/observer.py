"""How a run tells of its progress."""

from densenet_jax.tasks import Metrics
from densenet_jax.training.history import History
from densenet_jax.training.plan import Plan


class Observer:
    """Hears of a run's progress. Each method does nothing until you override it."""

    def planned(self, plan: Plan) -> None:
        """Hear that everything is decided. Nothing has been compiled yet.

        Args:
            plan: The data, the model and the recipe.
        """

    def note(self, text: str) -> None:
        """Hear that the run resumes, is done already, compiles, or keeps a file somewhere.

        Args:
            text: One sentence.
        """

    def progress(self, activity: str, done: int, total: int, afterwards: int = 0) -> None:
        """Hear how far an epoch or another pass has come.

        Args:
            activity: Such as "epoch 2/10" or "validating".
            done: The examples of this pass that are done.
            total: All examples of this pass.
            afterwards: The examples of all later epochs.
        """

    def epoch_ended(self, history: History) -> None:
        """Hear that an epoch has been trained and validated.

        Args:
            history: Its last row is the new one.
        """

    def fold_began(self, plan: Plan) -> None:
        """Hear that a run with folds begins one, or begins the final training that follows them.

        Args:
            plan: What the next epochs train. Its `fold` is None for the final training.
        """

    def fold_ended(self, fold: int, scores: Metrics) -> None:
        """Hear that a fold has been trained and tested.

        Args:
            fold: Its number, from 0.
            scores: On its own examples.
        """
