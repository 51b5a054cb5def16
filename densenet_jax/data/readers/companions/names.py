"""What the name of a file or an array says: `X_train`, `train_labels`, `subject_test`."""

import re
from typing import NamedTuple

ROLES = {
    **dict.fromkeys(("train", "training"), "train"),
    **dict.fromkeys(("val", "valid", "validation", "dev"), "validation"),
    **dict.fromkeys(("test", "testing"), "test"),
}
KINDS = {
    **dict.fromkeys(("x", "images", "imgs", "inputs", "signals", "features", "data"), "inputs"),
    **dict.fromkeys(("y", "labels", "label", "targets", "target"), "labels"),
    **dict.fromkeys(("groups", "group", "subjects", "subject", "patients", "patient"), "groups"),
}
_ROLE = "|".join(sorted(ROLES, key=len, reverse=True))
_JOINED = re.compile(rf"\b([xy])({_ROLE})\b|\b({_ROLE})([xy])\b")  # As in `xtrain` and `trainy`.


class Name(NamedTuple):
    """The parts of a name, in any order and letter case."""

    kind: str | None  # "inputs", "labels" or "groups", if a word says so.
    role: str | None  # "train", "validation" or "test", if a word says so.
    rest: tuple[str, ...]  # The other words.


def parse_name(name: str) -> Name:
    """Take a name apart.

    Args:
        name: That of an array or a column, or of a file without its ending.

    Returns:
        Its parts.
    """
    spaced = re.sub(r"[\W_]+|(?<=[a-z])(?=[A-Z])", " ", name).lower()
    words = _JOINED.sub(r"\1\3 \2\4", spaced).split()
    role = next((word for word in reversed(words) if word in ROLES), "")
    kind = next((word for word in KINDS if word in words and word != "data"), "")
    kind = kind or ("data" if "data" in words else "")
    spent = (role, kind, *("id", "ids") * (KINDS.get(kind) == "groups"))
    return Name(KINDS.get(kind), ROLES.get(role), tuple(x for x in words if x not in spent))
