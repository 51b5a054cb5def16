"""The manual's examples run, its commands parse, and its links lead somewhere."""

import re
import shlex
from itertools import groupby
from pathlib import Path

import pytest

from densenet_jax.cli.main import build_parser

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
FENCED = re.compile(r"^ *```(\w*)\n(.*?)^ *```$", re.M | re.S)
PROGRAMS = {"densenet-jax": [], "densenet_jax": [], "train_test.py": ["train"]}

every_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)


def blocks(page):
    return FENCED.findall(page.read_text(encoding="utf-8"))


def prose(page):
    return FENCED.sub("", page.read_text(encoding="utf-8"))


def commands(script):
    """The arguments of each call of our program in a shell script."""
    script = re.sub(r"\$\w+|\$\{\w+\}", "0", script.replace("\\\n", " "))
    for line in script.splitlines():
        if not any(program in line for program in PROGRAMS):
            continue
        lexer = shlex.shlex(line.replace("2>", ">"), posix=True, punctuation_chars=True)
        lexer.whitespace_split = True
        for _, group in groupby(lexer, lambda word: word in ("&&", "&", "|", ";", ">", ">&")):
            words = list(group)
            for index, word in enumerate(words[:-1]):
                if (name := word.rpartition("/")[2]) in PROGRAMS:
                    if not {"install", "clone", "mypy", "ruff"} & {*words[:index]}:
                        yield PROGRAMS[name] + words[index + 1 :]
                    break


def test_commands_are_found_wherever_they_stand():
    script = (
        "cd densenet-jax && A=1 bin/densenet-jax summary \\\n -L 7 | less\n./train_test.py -k 2"
    )
    assert [*commands(script)] == [["summary", "-L", "7"], ["train", "-k", "2"]]


@every_page
def test_every_command_parses(page):
    scripts = [text for language, text in blocks(page) if language != "python"]
    for arguments in commands("\n".join(scripts)):
        if "--help" not in arguments:
            assert callable(build_parser().parse_args(arguments).run)


@every_page
def test_every_relative_link_leads_to_a_file_and_a_heading(page):
    for name, anchor in re.findall(r"\]\((?!\w+:)([^)#\s]*)#?([^)\s]*)\)", prose(page)):
        target = page.parent / name if name else page
        assert target.exists()
        if anchor:
            headings = re.findall(r"^#+ (.*)", prose(target).lower(), re.M)
            assert anchor in [re.sub(r"[^\w -]", "", each).replace(" ", "-") for each in headings]


@pytest.mark.parametrize("command", ["train", "summary", "export"])
def test_every_flag_is_in_the_reference(command, capsys):
    with pytest.raises(SystemExit):
        build_parser().parse_args([command, "--help"])
    flag = re.compile(r"--[a-z][a-z-]*[a-z]")
    usage = capsys.readouterr().out.partition("\n\n")[0]
    reference = (ROOT / "docs/commands.md").read_text(encoding="utf-8")
    assert set(flag.findall(usage)) <= set(flag.findall(reference))


def test_the_python_examples_run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = {}
    for language, text in blocks(ROOT / "docs/python.md"):
        if "import nnx" in text:  # Not every release of it imports with every JAX.
            pytest.importorskip("flax.nnx", exc_type=ImportError)
        if language == "python":
            exec(text, names)
    assert names["run"].test["error"] < names["run"].baseline["error"]
    assert names["probabilities"].shape == (360, 10)
    assert names["parity"].model.task.names == ("even", "odd")
    assert names["logits"].shape == (6, 10)
