"""Finding the examples on the manual's pages."""

import re
import shlex
from itertools import groupby
from pathlib import Path

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", ROOT / "results/README.md", *sorted(ROOT.glob("docs/*.md"))]
FENCED = re.compile(r"^ *```(\w*)\n(.*?)^ *```$", re.M | re.S)
PROGRAMS = {"densenet-jax": [], "densenet_jax": [], "train_test.py": ["train"]}

# A command or a Python block that matches is only parsed. Any other must run.
NOT_RUN = {
    r"\b(pip|venv|git|cd|activate)\b(?!/)": "it installs the project",
    r"\b(pytest|ruff|mypy)\b|\.ci/run": "it runs these tests",
    r"\bbenchmarks[./]": "it is a benchmark",
    r"CUDA_VISIBLE_DEVICES": "it needs GPUs",
    r"--distributed|--coordinator|join_hosts": "it needs several hosts",
    r"tfds:|\.pth\b": "it needs a download that has no stand-in here",
    r"torchvision": "torchvision is no dependency",
    r"nibabel": "the tests of pictures run it on scanner files",
}


def name_page(page):
    return page.relative_to(ROOT).as_posix()


def read_blocks(page):
    return FENCED.findall(page.read_text(encoding="utf-8"))


def read_prose(page):
    return FENCED.sub("", page.read_text(encoding="utf-8"))


def split_commands(script):
    """Yield the words of each simple command in a shell script."""
    script = re.sub(r"\$\w+|\$\{\w+\}", "0", script.replace("\\\n", " "))
    for line in script.splitlines():
        lexer = shlex.shlex(re.sub(r"\s\d?>+\s*\S+", "", line), posix=True, punctuation_chars=True)
        lexer.whitespace_split = True
        for is_operator, words in groupby(lexer, lambda word: word in ("&&", "&", "|", ";")):
            if not is_operator:
                yield list(words)


def find_our_arguments(words):
    """Return our program's arguments, even from another's quoted command, or else None."""
    for index, word in enumerate(words):
        if word.startswith("densenet-jax "):
            return find_our_arguments(shlex.split(word))
        if (name := word.rpartition("/")[2]) in PROGRAMS and words[index + 1 :]:
            return PROGRAMS[name] + words[index + 1 :]
    return None


def find_reason_not_to_run(example):
    return next((why for pattern, why in NOT_RUN.items() if re.search(pattern, example)), None)
