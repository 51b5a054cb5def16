"""What a user may say about how data is read. Each field is a keyword argument, and most a flag."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, fields, replace
from typing import Any, Self

from densenet_jax.errors import UserError, require_choice
from densenet_jax.files.paths import PathLike
from densenet_jax.options import (
    COUNTS,
    NAMES,
    PATH,
    SWITCH,
    check_options,
    declare,
    number,
    one_of,
    text,
    to_python,
    whole_number,
)

MAX_IMAGE_SIZE = 4096
SPATIAL_AXES = ("L", "HW", "DHW")  # Of a signal, a picture and a volume, in the order we keep.


@dataclass(frozen=True, kw_only=True)
class Reading:
    """None leaves a setting to the data, or to the model that the data is read for."""

    data_dir: PathLike | None = declare(
        None, PATH, "the folder of the named data sets (default: $DENSENET_JAX_DATA)"
    )
    task: str | None = declare(
        None, one_of(("classification", "multilabel", "regression")), "if the labels leave it open"
    )

    blank_as: int | None = declare(
        None, whole_number(0, 1, "0|1"), "what a blank counts as among labels of 0 and 1"
    )
    uncertain_as: int | None = declare(
        None, whole_number(0, 1, "0|1"), "what -1 counts as among labels of 0 and 1"
    )
    wild_values: str | None = declare(
        None, one_of(("drop", "keep")), "what to do with examples that hold values such as -9999"
    )
    any_scale: bool | None = declare(
        None,
        SWITCH,
        "take inputs that are on another scale than the training data",
        negatable=False,
    )

    # Tables.
    target: Sequence[str] | None = declare(None, NAMES, "a table's columns to predict")
    inputs: Sequence[str] | None = declare(
        None, NAMES, "a table's input columns: names, ranges FIRST:LAST, or patterns with *"
    )
    group: str | None = declare(
        None,
        text("COLUMN|PATTERN|none"),
        "what says which examples are of one patient or recording, and so stay together",
    )
    split: str | None = declare(None, text("COLUMN"), "the column that says train, val or test")

    # Arrays and series.
    axes: str | None = declare(None, text("CL|HW|DHW|..."), "the axes of one example")
    input_shape: tuple[int, ...] | None = declare(None, COUNTS, "fold each row into this shape")
    lengths: str | None = declare(
        None, one_of(("pad", "cut", "resample")), "how signals of unequal length are made alike"
    )
    labels: PathLike | None = declare(None, PATH, "a separate file with a label for each example")
    test_labels: PathLike | None = declare(None, PATH, "the same for --test-dataset")
    groups: Any = None  # Only in Python: the group of each example, for arrays and pairs.

    # Pictures.
    image_size: int | None = declare(
        None, whole_number(most=MAX_IMAGE_SIZE), "the side that pictures are brought to"
    )
    crop: str | None = declare(
        None, one_of(("none", "center", "random")), "how a picture is fitted to that size"
    )
    white_level: float | None = declare(
        None,
        number("a finite number above 0", lambda x: 0 < x < math.inf, "X"),
        "the value of white in pictures of over 8 bits, such as 4095",
    )
    alpha: str | None = declare(
        None, one_of(("channel", "white")), "keep alpha as a channel, or make clear parts white"
    )
    folders: str | None = declare(
        None, one_of(("classes", "splits", "parts")), "what the top folders of pictures are"
    )
    skip: Sequence[str] | None = declare(
        None,
        replace(NAMES, metavar="NAMES|none"),
        "files and folders of pictures to leave out: names, or patterns with *",
    )
    picture_dir: PathLike | None = declare(None, PATH, "where the pictures of a table lie")

    def __post_init__(self) -> None:
        for name in "target", "inputs", "skip":  # One name may stand for a list of one.
            if isinstance(value := getattr(self, name), str):
                object.__setattr__(self, name, (value,))
        for name in "target", "inputs", "input_shape", "image_size", "white_level", "skip":
            object.__setattr__(self, name, to_python(getattr(self, name)))
        check_options(self)
        if self.axes is not None:
            object.__setattr__(self, "axes", _spell_axes(self.axes))

    @classmethod
    def from_keywords(cls, keywords: dict[str, Any]) -> Self:
        """Check a function's keyword arguments.

        Args:
            keywords: Values of the fields, by name.

        Returns:
            The settings.
        """
        for name in keywords:
            require_choice("option", name, READING_NAMES)
        return cls(**keywords)

    @property
    def given(self) -> list[str]:
        """The names of the settings that the user has made."""
        return [name for name in READING_NAMES if getattr(self, name) is not None]


def _spell_axes(given: str) -> str:
    """Return `--axes` in capitals, without the N of `NCHW`, and refuse any that we cannot read."""
    axes = given.upper().replace(",", "").removeprefix("N")
    if sorted(axes.replace("C", "", 1)) not in map(sorted, SPATIAL_AXES):
        raise UserError(
            f"--axes {given} names no layout; give L for a signal, HW for a picture or DHW for a "
            "volume, in the data's order and with a C where any channels are, as in CL or HWC"
        )
    return axes


# What a model may leave open about new inputs.
PREDICTING_NAMES = ("lengths", "axes", "white_level", "wild_values", "any_scale")
READING_NAMES = tuple(field.name for field in fields(Reading))
