"""The `.ts` format of the UEA and Monash archives: `@` settings, then `channel:channel:target`."""

from pathlib import Path

from densenet_jax.data.examples import Examples, RawDataset, Request, list_names
from densenet_jax.data.readers.cells import read_lines, stack_labels
from densenet_jax.data.readers.series import SeriesBuffer, strip_padding
from densenet_jax.errors import UserError


def read_ts(path: Path, request: Request) -> RawDataset:
    """Read a `.ts` file.

    Args:
        path: The file.
        request: How to read it.

    Returns:
        Its series, as the split "train", and the kind of task that it declares.
    """
    settings, rows = _read_sections(path)

    def is_enabled(name: str) -> bool:
        return [word.lower() for word in settings.get(name, [])[:1]] == ["true"]

    if is_enabled("@timestamps"):
        raise UserError(f"{path} has time stamps; resample it to even steps and save it without")
    kind = "classification" if is_enabled("@classlabel") else "regression"
    labelled = is_enabled("@classlabel") or is_enabled("@targetlabel")
    if request.labelled and not labelled:
        raise UserError(f"{path} has no targets; it needs @classLabel true or @targetLabel true")
    series, labels = SeriesBuffer(path), []
    for line, text in rows.items():
        channels = text.split(":")
        labels.append(channels.pop().strip() if labelled else "")
        if not channels:
            raise UserError(f"{path}, row {line} has no target after a colon; is the file cut off?")
        series.add(line, [strip_padding(channel.split(",")) for channel in channels])
    lines = series.lines
    inputs, format, notes = series.stack(request, is_enabled("@equallength"))
    declared = settings["@classlabel"][1:] if request.labelled and kind == "classification" else []
    if declared:
        labels = _match_declared(labels, declared, path, lines)
    examples = Examples(str(path), inputs, stack_labels(labels, path, lines), rows=lines)
    return RawDataset({"train": examples}, format, kind, notes=notes, series=True)


def _read_sections(path: Path) -> tuple[dict[str, list[str]], dict[int, str]]:
    """Return the settings by their lower-case names, and the lines of data by their numbers."""
    settings: dict[str, list[str]] = {}
    rows = {}
    for line, text in enumerate(map(str.strip, read_lines(path)), 1):
        if not text or text.startswith(("#", "%")):
            continue
        if "@data" in settings:
            rows[line] = text
        else:
            name, *words = text.split()
            settings[name.lower()] = words
    if not rows:
        raise UserError(f"{path} has no examples after a line @data; is it a whole .ts file?")
    return settings, rows


def _match_declared(
    labels: list[str], declared: list[str], path: Path, lines: list[int]
) -> list[str]:
    """Spell each label as `@classLabel` does, and refuse one that it does not list."""
    spellings = {name.casefold(): name for name in declared} | {name: name for name in declared}
    for label, line in zip(labels, lines, strict=True):
        if label not in spellings and label.casefold() not in spellings:
            raise UserError(
                f"{path}, row {line}: the class {label!r} is not among those of @classLabel "
                f"({list_names(declared)}); mend one or the other"
            )
    return [spellings.get(label) or spellings[label.casefold()] for label in labels]
