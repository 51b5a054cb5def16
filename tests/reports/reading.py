"""Reading back what the commands wrote."""

import csv
from pathlib import Path

from matplotlib.text import Text


def read_csv(path):
    with Path(path).open(encoding="utf-8", newline="") as file:
        return list(csv.DictReader(file))


def numbers(rows, column):
    return [float(row[column] or "nan") for row in rows]


def texts(figure):
    return [each.get_text() for each in figure.findobj(Text) if each.get_text()]
