"""The three data sets of the papers' tables, and how each is recognised by its name.

This is the only place that decides it. Everything else reads `Dataset.paper_set`.
"""

import re
from dataclasses import dataclass
from typing import Literal

PaperSet = Literal["cifar10", "cifar100", "svhn"]


@dataclass(frozen=True)
class PaperFacts:
    """The sizes of one data set's splits, as the papers use it."""

    tfds_name: str
    training_examples: int
    test_examples: int
    held_out: int  # How many of the training examples the papers validate on.
    holds_out_last: bool  # Whether those are the last ones of the official files, or random ones.


PAPER_SETS: dict[PaperSet, PaperFacts] = {
    "cifar10": PaperFacts("cifar10", 50_000, 10_000, held_out=5_000, holds_out_last=True),
    "cifar100": PaperFacts("cifar100", 50_000, 10_000, held_out=5_000, holds_out_last=True),
    "svhn": PaperFacts("svhn_cropped", 604_388, 26_032, held_out=6_000, holds_out_last=False),
}


def find_paper_set(name: str) -> PaperSet | None:
    """Tell which of the papers' data sets a name stands for.

    Args:
        name: As `--dataset` takes it. A TFDS name may have a version and options after it, and may
            be spelled as the builder's class is (`tfds:SvhnCropped`).

    Returns:
        The data set, or None for any other name or path.
    """
    builder = re.match(r"tfds:(\w+)", name)
    tfds_name = builder and re.sub(r"(?<=[a-z\d])(?=[A-Z])", "_", builder[1]).lower()
    for paper_set, facts in PAPER_SETS.items():
        if name == paper_set or tfds_name == facts.tfds_name:
            return paper_set
    return None
