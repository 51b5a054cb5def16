"""How a run tells of its progress."""

from densenet_jax.training.history import History
from densenet_jax.training.plan import Plan


class Observer:
    """Hears nothing by default: override what you want to hear."""

    def planned(self, plan: Plan) -> None:
        """Everything is decided, and nothing is compiled yet."""

    def note(self, text: str) -> None:
        """The run resumes, or is about to compile."""

    def progress(self, activity: str, done: int, total: int, afterwards: int = 0) -> None:
        """So many examples of an epoch, or of a pass such as "validating", are done.

        `afterwards` counts the examples of all later epochs.
        """

    def epoch_ended(self, history: History) -> None:
        """The last row of `history` is new."""
