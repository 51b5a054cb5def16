"""Columns that say which rows belong together: a patient's or a recording's, or a split's."""

import re
from collections import Counter
from collections.abc import Sequence

import numpy as np

from densenet_jax.data.readers.tables.grid import Codes, Grid
from densenet_jax.data.readers.tables.likeness import Likeness
from densenet_jax.data.readers.tables.names import ID_MEANINGS, Meaning, split_words
from densenet_jax.data.targets import MISSING, TRUTH
from densenet_jax.errors import UserError

NONE = "none"  # What `--group` and `--split` take for no column.
FEWEST_GROUPS = 5  # A column with fewer values, and a name that says nothing, is a category.
FEWEST_ALIKE = 10  # With fewer values, rows that are merely alike make a category too.
FEWEST_REPEATS = 0.05  # The share of rows that must repeat an id before it is asked about.
CODE = re.compile(r"\D*[^\W\d].*\d.*|\d+[-_]?[^\W\d].*")  # Letters and digits, as in `P07`.
ROLES = {
    **dict.fromkeys(("train", "training", "trn", "tr"), "train"),
    **dict.fromkeys(("val", "valid", "validation", "validate", "dev", "publictest"), "validation"),
    **dict.fromkeys(("test", "testing", "tst", "te", "holdout", "eval", "privatetest"), "test"),
}
SPLIT_NAME = re.compile(
    r"(data|dataset|traintest)?(split|partition)|subset|is(train|training|test|val|valid)"
    r"|train|training|traintest"
)


def find_plain_group(grid: Grid, columns: Sequence[int], ask: bool) -> int | None:
    """Find the column that plainly is the id of a patient, subject, lesion or recording.

    Args:
        grid: The table.
        columns: The columns to look at.
        ask: Whether to refuse several such columns whose groups overlap.

    Returns:
        Its position, or None. Of several, it is the one whose groups hold those of the others.
    """
    for meaning in Meaning.PERSON, Meaning.PART:
        plain = [c for c in columns if grid.meanings[c] is meaning and _holds_ids(grid, c)]
        if plain:
            widest = min(plain, key=lambda column: grid.read_codes(column).distinct)
            if not ask or all(_decides(grid.read_codes(c), grid.read_codes(widest)) for c in plain):
                return widest
            raise _ask_for_group(grid, plain)
    return None


def _holds_ids(grid: Grid, column: int) -> bool:
    """Tell ids from the other things that a bare `patient` may mean, such as yes or no."""
    if not is_discrete(grid, column):
        return False
    distinct, name = grid.read_codes(column).distinct, grid.names[column]
    if len(split_words(name)) > 1 or name.lower().endswith("id"):
        return distinct > 1 or grid.read_text(column)[0].lower() not in MISSING
    coded = not grid.holds_words(column) or CODE.fullmatch(grid.read_text(column)[0])
    return distinct >= (3 if coded else FEWEST_GROUPS)


def is_discrete(grid: Grid, column: int) -> bool:
    """Tell whether a column could name things.

    Args:
        grid: The table.
        column: Its position.

    Returns:
        Whether it holds words or whole numbers.
    """
    return grid.holds_words(column) or grid.holds_whole_numbers(column)


def find_possible_groups(
    grid: Grid, columns: Sequence[int], targets: Sequence[int], features: Sequence[int]
) -> list[int]:
    """Find the columns that may be such ids, by their names or else by their values.

    Args:
        grid: The table.
        columns: The columns to look at.
        targets: The target columns.
        features: The inputs, if they are separate features. A column beside a signal or a picture
            is no feature, and there less evidence is needed.

    Returns:
        Their positions.
    """
    outcome = _combine_codes(grid, targets)
    possible, are_inputs, likeness = [], bool(features), Likeness(grid, targets, features)
    for column in columns:
        if grid.meanings[column] is Meaning.QUANTITY or not is_discrete(grid, column):
            continue
        codes = grid.read_codes(column)
        words = grid.holds_words(column)
        repeats = len(grid) - codes.distinct
        if words:
            blank = sum(cell.lower() in MISSING for cell in grid.read_text(column))
            repeats -= max(0, blank - 1) if 2 * blank < len(grid) else repeats
        if codes.distinct < 2 or spells_classes(grid, codes, targets):
            continue
        if grid.meanings[column] in ID_MEANINGS:
            is_possible = repeats >= max(2, FEWEST_REPEATS * len(grid))
            is_possible &= codes.distinct > 2 or grid.meanings[column] is Meaning.IDENTIFIER
        elif codes.distinct < FEWEST_GROUPS or 5 * repeats < len(grid):
            is_possible = False
        elif grid.meanings[column] is Meaning.CLOCK:
            # A day may be a session, but any day gives the target away in a sorted table.
            is_possible = bool(
                outcome and gives_away(grid, codes, targets) and _is_erratic(codes, outcome, False)
            )
        else:
            in_blocks = np.count_nonzero(np.diff(codes.values)) + 1 == codes.distinct
            coded = words and CODE.fullmatch(grid.read_text(column)[0]) is not None
            is_possible = (coded and (in_blocks or not are_inputs)) or (
                in_blocks and not are_inputs
            )
            if (
                outcome
                and not is_possible
                and gives_away(grid, codes, targets)
                and (not _repeats_rows(grid, features, codes))
            ):
                # A feature may decide the target too, but then the target follows its size.
                is_possible = words or not are_inputs or _is_erratic(codes, outcome, in_blocks)
            if not is_possible and codes.distinct >= FEWEST_ALIKE:
                is_alike = likeness.measure(codes, column, not words) > 0
                is_possible = is_alike and not _repeats_rows(grid, features, codes)
        if is_possible:
            possible.append(column)
    return possible


def refuse_possible_groups(grid: Grid, columns: Sequence[int]) -> None:
    """Ask whether any of some columns names groups.

    Args:
        grid: The table.
        columns: What `find_possible_groups` found.
    """
    if columns:
        raise _ask_for_group(grid, columns)


def spells_classes(grid: Grid, keys: Codes, targets: Sequence[int]) -> bool:
    """Tell whether some values only spell the classes another way, or gather them.

    Args:
        grid: The table.
        keys: The value of each row.
        targets: The target columns.

    Returns:
        Whether the class decides the value, which then names no patients.
    """
    outcome = _combine_codes(grid, targets)
    return bool(outcome and outcome.distinct < 100 and _decides(outcome, keys))


def gives_away(grid: Grid, keys: Codes, targets: Sequence[int]) -> bool:
    """Tell whether some values all but decide the target.

    Args:
        grid: The table.
        keys: The value of each row.
        targets: The target columns.

    Returns:
        Whether rows with one value share their target, far more often than by chance.
    """
    outcome = _combine_codes(grid, targets)
    if not outcome:
        return False
    rows = len(keys.values)
    differ = 1 - np.square(np.bincount(outcome.values) / rows).sum()
    expected = (rows - keys.distinct) * differ
    found = np.count_nonzero(_look_up(keys, outcome)[keys.values] != outcome.values)
    return bool(expected >= 10 and found <= expected / 20)


def _ask_for_group(grid: Grid, columns: Sequence[int]) -> UserError:
    first = columns[0]
    also = f" (so may {grid.name_columns(columns[1:])})" if columns[1:] else ""
    return UserError(
        f"{grid.path}: column {grid.names[first]!r} has {grid.read_codes(first).distinct:,} values "
        f"in {len(grid):,} rows, and may name patients or recordings{also}; give "
        f"--group {grid.names[first]!r} to keep the rows of each on one side of the split, or "
        "--group none"
    )


def _combine_codes(grid: Grid, columns: Sequence[int]) -> Codes | None:
    """Number the different combinations of some columns' values."""
    combined = None
    for column in columns:
        codes = grid.read_codes(column)
        if combined:
            pairs, values = np.unique(_pair(combined, codes), return_inverse=True)
            codes = Codes(values, len(pairs))
        combined = codes
    return combined


def _pair(first: Codes, second: Codes) -> np.ndarray:
    return np.asarray(first.values * second.distinct + second.values)


def _look_up(keys: Codes, values: Codes) -> np.ndarray:
    """Return for each key the value of one of its rows: [keys]."""
    found = np.zeros(keys.distinct, int)
    found[keys.values] = values.values
    return found


def _decides(keys: Codes, values: Codes) -> bool:
    """Tell whether all rows with one key have one value."""
    return bool((_look_up(keys, values)[keys.values] == values.values).all())


def _repeats_rows(grid: Grid, features: Sequence[int], keys: Codes) -> bool:
    """Tell whether rows with one key are mere copies, which every split keeps together anyway."""
    if not features:
        return False
    block = np.nan_to_num(grid.read_block(features))
    first = _look_up(keys, Codes(np.arange(len(grid)), len(grid)))
    return bool((block == block[first[keys.values]]).all())


def _is_erratic(keys: Codes, outcome: Codes, in_blocks: bool) -> bool:
    """Tell whether numbered rows stand in blocks, or the target goes up and down as they rise."""
    moves = np.sign(np.diff(_look_up(keys, outcome)))
    turns = np.count_nonzero(np.diff(moves[moves != 0]))
    return bool(in_blocks or turns >= max(3, keys.distinct / 5))


def read_groups(grid: Grid, column: int, pattern: str = "") -> np.ndarray:
    """Read the group of each row, and refuse rows that name none.

    Args:
        grid: The table.
        column: The group column.
        pattern: A regular expression that finds the group in a cell, if it is not the whole cell.

    Returns:
        Text [rows]. Patient `7.0` of one file is patient `7` of another.
    """
    cells = grid.read_text(column)
    if pattern:
        try:
            matches = map(re.compile(pattern).search, cells)
        except re.error as error:
            raise UserError(
                f"{pattern!r} is no regular expression ({error}); check --group"
            ) from error
        cells = ["/".join(filter(None, x.groups() or [x[0]])) if x else "" for x in matches]
    if blank := [row for row, cell in enumerate(cells) if cell.lower() in MISSING]:
        raise UserError(
            f"{grid.path}, row {grid.lines[blank[0]]}: column {grid.names[column]!r} names no "
            f"group ({len(blank):,} such rows); fill it in, or give --group another column or none"
        )
    if not grid.holds_words(column):
        cells = [cell.removesuffix(".0") for cell in cells]
    return np.array([cell[:1000] for cell in cells])


def find_split(grid: Grid, columns: Sequence[int], ask: bool) -> int | None:
    """Find the column that plainly says which rows are for training and which for testing.

    Args:
        grid: The table.
        columns: The columns to look at.
        ask: Whether to refuse a column that is named like one, but cannot be read as one.

    Returns:
        Its position, or None.
    """
    possible = find_possible_splits(grid, columns)
    # `is_valid` may mean sound data, and a bare `training` may be anything.
    plain = [
        column
        for column in possible
        if _names_roles(grid, column) and _spell(grid.names[column]) not in ("isvalid", "training")
    ]
    if len(plain) == 1:
        return plain[0]
    if ask and (found := plain or possible):
        name, readable = grid.names[found[0]], None not in _list_roles(grid, found[0])
        how = "give" if readable else "write train, val or test in it and give"
        raise UserError(
            f"{grid.path}: {grid.name_columns(found)} may say which rows are for testing; "
            f"{how} --split {name!r}, or give --split none"
        )
    return None


def find_possible_splits(grid: Grid, columns: Sequence[int]) -> list[int]:
    """Find the columns that have the name or the values of a split.

    Args:
        grid: The table.
        columns: The columns to look at.

    Returns:
        Their positions.
    """
    possible = []
    for column in columns:
        name = grid.names[column]
        named = not any(map(str.isdigit, name)) and SPLIT_NAME.fullmatch(_spell(name))
        has_few = (named or grid.holds_words(column)) and 1 < grid.read_codes(column).distinct < 12
        if has_few and (named or _names_roles(grid, column)):
            possible.append(column)
    return possible


def _spell(text: str) -> str:
    return "".join(split_words(text))


def _names_roles(grid: Grid, column: int) -> bool:
    """Tell whether most rows name a split. A column of vehicles has no `test` beside `train`."""
    roles = Counter(_list_roles(grid, column))
    return 2 * roles.pop(None, 0) < len(grid) and "train" in roles and len(roles) > 1


def _list_roles(grid: Grid, column: int) -> list[str | None]:
    """Return the split that each row names, or None. Under `is_test`, a 1 stands for test."""
    cells = grid.read_text(column)
    meant = ROLES.get(_spell(grid.names[column]).removeprefix("is"))
    roles: dict[str, str | None] = {}
    for cell in set(cells):
        truth = TRUTH.get(cell.lower(), {"0": 0, "1": 1}.get(cell.removesuffix(".0")))
        if meant and truth is not None:
            roles[cell] = meant if truth else "test" if meant == "train" else "train"
        else:
            roles[cell] = ROLES.get(_spell(cell).removesuffix("set"))
    return [roles[cell] for cell in cells]


def read_split(grid: Grid, column: int) -> dict[str, np.ndarray]:
    """Read which rows belong to which split, and refuse rows that name none.

    Args:
        grid: The table.
        column: The split column.

    Returns:
        The positions of the rows, for each of "train", "validation" and "test" that has any.
    """
    roles = _list_roles(grid, column)
    if None in roles:
        row = roles.index(None)
        raise UserError(
            f"{grid.path}, row {grid.lines[row]}: {grid.read_text(column)[row]!r} in column "
            f"{grid.names[column]!r} names no split; write train, val or test, or give --split none"
        )
    array = np.array(roles)
    return {r: np.flatnonzero(array == r) for r in ("train", "validation", "test") if r in roles}
