"""What the name of a column says about it. Its values have the last word, in the other files."""

import re
from collections import defaultdict
from collections.abc import Sequence
from enum import Enum, auto

from densenet_jax.data.columns import FEWEST_STEPS

WORD = re.compile(r"[A-Z]+s(?![a-z])|[A-Z]+(?![a-z])|[A-Z]?[^\W\d_A-Z]+|#")
NUMBER = re.compile(r"(?:^[-+])?\d+(?:\.\d+)?(?:[eE][-+]?\d+)?")

_ID = "(?:id|uid|uuid|guid|identifier|idx|index|no|nr|nbr|num|number|code|key|name|ref|#)"
_PERSON = (
    "(?:patient|pat|pt|subject|subj|participant|person|volunteer|proband|individual|donor|speaker"
    "|writer|user|athlete|animal|mouse|rat|mrn|usubj)"
)
_PART = "(?:lesion|recording)"
_UNIT = (
    "(?:record|rec|session|trial|study|case|exam|encounter|visit|scan|series|slide|specimen|sample"
    "|run|batch|experiment|group|video|clip|track|sequence|seq|file|filename|source|site|hospital"
    "|device|machine|unit|plate|fold|kfold|stratfold|sub|image|img|row|line|obs|observation|item"
    "|serial|entry|instance|customer|name|no|code)"
)
PERSON = re.compile(rf"(?:id)?{_PERSON}{_ID}*|(?:\w+ )*{_PERSON}(?: {_ID})+")
PART = re.compile(rf"(?:id)?{_PART}{_ID}*|(?:\w+ )*{_PART}(?: {_ID})+")
UNIT = re.compile(_UNIT)
IDENTIFIER = re.compile(
    rf"|unnamed|[ps]id|id{_UNIT}|{_UNIT}{_ID}+|(?:.* )?(?:ids?|u?uid|guid|idx|identifier)|id .*"
    r"|index|nr|#"
)
ID_WITH_DIGITS = re.compile(r"unnamed: [\d.]+|level_0|.*[ _]id", re.IGNORECASE)
CLOCK = re.compile(
    r"(?:unix|epoch|posix|utc|system|elapsed)?(?:time|date|datetime)(?:utc|s|sec|seconds|[mnu]s)?"
    r"|.*timestamp.*|.* date(?:time)?|date .*|epoch|(?:created|updated|recorded)(?:at|on)"
)
TICK = re.compile(
    r"(?:.* )?(?:t|ts|time|date|step|timestep|frame|tick|cycles?|sec|seconds?|millis)(?: .*)?"
)
# These are measurements even in a table where they happen to count up from row to row.
QUANTITY = re.compile(
    r"(?:.* )?(?:age|pay|income|salary|price|cost|dose|weight|height|length|width|size|depth|mass"
    r"|volume|area|temperature|temp|pressure|speed|concentration|population)(?: .*)?"
)
PICTURE = re.compile(rf"(?:image|img|picture|photo)(?:{_ID}|file|path|filename)*")
# The numbers in such names count features, which are in no order, rather than steps.
FEATURE_STEM = re.compile(r"(?:v|x|f|c|a|pc|feat|feature|var|variable|attr|attribute|col)\W*#")
CHANNEL_STEM = re.compile(r"(?:ch|chan|channel|sensor|electrode|lead|eeg|emg|axis)[\W_]*#")
PIXEL_STEM = re.compile(r"#x#|.*(?:pixel|pix|px).*")


class Meaning(Enum):
    """What a name stands for."""

    PERSON = auto()  # A patient or subject.
    PART = auto()  # A lesion or recording, of which a person may have several.
    IDENTIFIER = auto()  # The id of anything else.
    UNIT = auto()  # A word such as `session` or `sample`, which is an id if its values are codes.
    CLOCK = auto()
    TICK = auto()  # A word such as `t` or `frame`, which is a clock if its values rise.
    QUANTITY = auto()
    OTHER = auto()


# The first pattern that a name matches decides.
PATTERNS = {
    Meaning.PERSON: PERSON,
    Meaning.PART: PART,
    Meaning.UNIT: UNIT,
    Meaning.IDENTIFIER: IDENTIFIER,
    Meaning.CLOCK: CLOCK,
    Meaning.TICK: TICK,
    Meaning.QUANTITY: QUANTITY,
}
ID_MEANINGS = (Meaning.PERSON, Meaning.PART, Meaning.IDENTIFIER, Meaning.UNIT)


def split_words(name: str) -> list[str]:
    """Take a name apart, so that `SampleID`, `sample_id` and `Sample Id` are alike.

    Args:
        name: A cell of a header.

    Returns:
        Its words in lower case, without digits.
    """
    return [word.lower() for word in WORD.findall(name)]


def read_meaning(name: str) -> Meaning:
    """Tell what a name stands for.

    Args:
        name: A cell of a header.

    Returns:
        The meaning. A name with digits, such as `t5` or `850`, is one of many and has none.
    """
    if any(map(str.isdigit, name)):
        return Meaning.IDENTIFIER if ID_WITH_DIGITS.fullmatch(name) else Meaning.OTHER
    words = split_words(name)
    for meaning, pattern in PATTERNS.items():
        if pattern.fullmatch("".join(words)) or pattern.fullmatch(" ".join(words)):
            return meaning
    return Meaning.OTHER


def make_stem(name: str) -> str:
    """Spell a name without its numbers.

    Args:
        name: Such as `ax_12`.

    Returns:
        Such as `ax_#`.
    """
    return NUMBER.sub("#", name).casefold()


def find_runs(names: Sequence[str]) -> list[list[int]]:
    """Find the numbered runs, such as `t0` to `t95`, among the names of columns.

    Args:
        names: The names, in order.

    Returns:
        The positions in `names` of each run that is long enough for a signal.
    """
    stems = defaultdict(list)
    for position, name in enumerate(names):
        if (stem := make_stem(name)) != name.casefold():
            stems[stem].append(position)
    runs = []
    for stem, positions in stems.items():
        if stem.count("#") < 2 or PIXEL_STEM.fullmatch(stem):
            runs.append(positions)
            continue
        # In `lead2_17`, the number with the most values counts steps, and the rest name a channel.
        numbers = [NUMBER.findall(names[position]) for position in positions]
        counts = [len(set(values)) for values in zip(*numbers, strict=False)]
        step = max(reversed(range(len(counts))), key=counts.__getitem__)
        channels = defaultdict(list)
        for position, found in zip(positions, numbers, strict=True):
            channels[*found[:step], *found[step + 1 :]].append(position)
        # Bands such as `400-410` have no channels: both their numbers count.
        runs += [positions] if 2 * len(channels) > len(positions) else channels.values()
    return [run for run in runs if len(run) >= FEWEST_STEPS]
