"""The manual's examples run, and its links lead somewhere.

Each page runs from top to bottom in a folder of its own. A file that an example reads, and that no
earlier one wrote, is made by `INPUTS`. A training run is planned as it is written, and then made
with a tiny model for one epoch, so that all pages share a few compiled programs.
"""

import re
import shlex
import shutil
from dataclasses import replace
from itertools import groupby
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import densenet_jax as dn
from densenet_jax.cli.main import build_parser, main
from densenet_jax.data.description import InputFormat
from densenet_jax.data.examples import Examples, RawDataset
from densenet_jax.data.named.registry import NAMED
from densenet_jax.papers.published import find_row
from densenet_jax.runtime import inference
from densenet_jax.runtime.devices import local_mesh
from densenet_jax.tasks import Classification
from densenet_jax.training import fit
from densenet_jax.training.defaults import ModelRequest
from densenet_jax.training.history import TRAINING_COLUMNS
from densenet_jax.training.options import Options
from densenet_jax.training.plan import make_plan
from densenet_jax.weights import pretrained
from tests.weights.models import random_model

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", ROOT / "results/README.md", *sorted(ROOT.glob("docs/*.md"))]
AT_FULL_SIZE = ROOT / "docs/python.md"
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
}

SHAPE, CLASSES = (32, 32, 3), ("ants", "bees")
PICTURES = np.random.default_rng(0).integers(256, size=(12, *SHAPE), dtype=np.uint8)
TINY = dn.architecture(blocks=(1,), growth_rate=2, stem_channels=4, epsilon=1e-5)
TINY_PRETRAINED = dn.architecture("densenet121", blocks=(1,), growth_rate=2, epsilon=1e-5)
TINY_RUN = Options(
    recipe="paper", epochs=1, batch_size=4, train_limit=8, test_limit=4, augment=False, devices=1
)
KEPT_OPTIONS = ("seed", "validate", "test_fraction", "freeze_body")


def write_picture(path):
    Image.fromarray(PICTURES[0]).save(path)


def write_folder(path):
    for number, picture in enumerate(PICTURES):
        (folder := path / CLASSES[number % 2]).mkdir(parents=True, exist_ok=True)
        Image.fromarray(picture).save(folder / f"{number}.png")


def write_signals(path):
    rows = [[number % 2, *np.sin(number + np.arange(16) / 5)] for number in range(12)]
    header = ",".join(["label", *(f"t{step}" for step in range(16))])
    np.savetxt(path, rows, delimiter=",", header=header, comments="")


def write_weights(path):
    dn.Model(random_model(TINY, SHAPE, Classification(CLASSES))).save(path)


def write_history(path, row="L40-k12-C10+", seed=0):
    settings = find_row(row).facts | {"seed": seed}
    falling = np.linspace(1, 0.1, settings["epochs"])
    parts = np.stack([falling, falling], 1), TRAINING_COLUMNS, falling.round(), falling
    test = {"examples": settings["test_examples"], "error": 0.1}
    dn.History(*parts, settings, {"dataset": settings["dataset"]}, test).save(path)


# By a pattern of the names that the examples use.
INPUTS = {
    r"\w+\.(jpe?g|png)": write_picture,
    r"\w*photos/|new/|PATH|NEW|LABELLED": write_folder,
    r"(signals|new)\.csv": write_signals,
    r"(errors|other)\.npz": write_history,
    r"(model|model\.checkpoint|cifar)\.npz": write_weights,
}
OUTPUTS = ("save_weights", "save_errors", "output", "report", "confusion", "heatmaps")


def page_name(page):
    return page.relative_to(ROOT).as_posix()


def blocks(page):
    return FENCED.findall(page.read_text(encoding="utf-8"))


def prose(page):
    return FENCED.sub("", page.read_text(encoding="utf-8"))


def commands(script):
    """The words of each simple command in a shell script."""
    script = re.sub(r"\$\w+|\$\{\w+\}", "0", script.replace("\\\n", " "))
    for line in script.splitlines():
        lexer = shlex.shlex(re.sub(r"\s\d?>+\s*\S+", "", line), posix=True, punctuation_chars=True)
        lexer.whitespace_split = True
        for is_operator, words in groupby(lexer, lambda word: word in ("&&", "&", "|", ";")):
            if not is_operator:
                yield list(words)


def our_arguments(words):
    """Those of our program, even in another's quoted command. None if `words` do not call it."""
    for index, word in enumerate(words):
        if word.startswith("densenet-jax "):
            return our_arguments(shlex.split(word))
        if (name := word.rpartition("/")[2]) in PROGRAMS and words[index + 1 :]:
            return PROGRAMS[name] + words[index + 1 :]
    return None


def why_not_run(example):
    return next((why for pattern, why in NOT_RUN.items() if re.search(pattern, example)), None)


def provide(names):
    for name in names:
        for pattern, write in INPUTS.items():
            if re.fullmatch(pattern, name) and not Path(name).exists():
                write(Path(name))


def run_command(words):
    line, arguments = shlex.join(words), our_arguments(words)
    if arguments and "--help" in arguments:
        return
    parsed = vars(build_parser().parse_args(arguments)) if arguments else None
    if why := why_not_run(line):
        print(f"Not run, as {why}: {line}")
        return
    assert parsed, f"`{line}` is not our program: give the reason in NOT_RUN"
    outputs = {parsed.get(name) for name in OUTPUTS} - {None}
    provide({*arguments} - outputs)
    assert main(arguments) == 0, line
    assert all(Path(name).exists() for name in outputs), line


def run_python(text, names):
    code = compile(text, "example", "exec")
    if why := why_not_run(text):
        print(f"Not run, as {why}: {text}")
        return
    provide(re.findall(r'"([\w./]+)"', text))
    exec(code, names)


@pytest.fixture
def cut_down(tmp_path, monkeypatch):
    """A working folder, stand-ins for all downloads, and tiny runs."""

    def tiny_plan(model, dataset, loaded, options):
        make_plan(model, dataset, loaded, options)
        model = ModelRequest() if loaded else TINY
        kept = {name: getattr(options, name) for name in KEPT_OPTIONS}
        return make_plan(model, dataset, loaded, replace(TINY_RUN, **kept))

    examples = Examples("stand-in", PICTURES, np.arange(len(PICTURES)) % 2, CLASSES)
    source = RawDataset({"train": examples, "test": examples}, InputFormat(SHAPE))
    for name in NAMED.keys() - {"digits"}:
        monkeypatch.setitem(NAMED, name, lambda _: source)
    hub_model = random_model(TINY_PRETRAINED, SHAPE, Classification(("cat", "dog")))
    monkeypatch.setattr(pretrained, "from_hub", lambda _: hub_model)
    monkeypatch.setattr(fit, "make_plan", tiny_plan)
    # One program then predicts on any number of inputs.
    monkeypatch.setattr(inference, "MAX_BATCH", 1)
    monkeypatch.setattr(inference, "local_mesh", lambda *_: local_mesh(1))

    monkeypatch.chdir(tmp_path)
    shutil.copytree(ROOT / "results", "results", ignore=shutil.ignore_patterns("weights"))
    # A tiny run fills no row, so the rows whose errors the examples read are finished already.
    for row in ("L40-k12-C10+", "L40-k12-C10"):
        for seed in range(3):
            write_history(f"results/{row}_seed-{seed}.npz", row, seed)


@pytest.mark.parametrize("page", [page for page in PAGES if page != AT_FULL_SIZE], ids=page_name)
def test_the_examples_run(page, cut_down):
    names = {}
    for language, text in blocks(page):
        if language == "python":
            run_python(text, names)
        elif language in ("sh", "bash"):
            for words in commands(text):
                run_command(words)


def test_the_python_page_runs_at_full_size(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = {}
    for _, text in blocks(AT_FULL_SIZE):
        if "import nnx" in text:  # Not every release of it imports with every JAX.
            pytest.importorskip("flax.nnx", exc_type=ImportError)
        exec(text, names)
    assert names["run"].test["error"] < names["run"].baseline["error"]
    assert names["probabilities"].shape == (360, 10)
    assert names["parity"].model.task.names == ("even", "odd")
    assert names["logits"].shape == (6, 10)


def test_commands_are_found_wherever_they_stand():
    script = (
        "cd densenet-jax && A=1 bin/densenet-jax summary \\\n -L 7 2> log | less\n"
        "./train_test.py -k 2  # A remark.\nssh host 'densenet-jax plot a'"
    )
    found = [*map(our_arguments, commands(script))]
    assert found == [None, ["summary", "-L", "7"], None, ["train", "-k", "2"], ["plot", "a"]]


def test_settings_that_a_tiny_run_lacks_are_dropped(cut_down):
    run_command(["densenet-jax", "train", "--optimizer=muon", "--shift=1", "--save-errors=e.npz"])
    assert len(dn.load_history("e.npz")) == 1


@pytest.mark.parametrize(
    "line", ["densenet-jax train --shift 99", "densenet-jax plot unknown.npz", "make all"]
)
def test_a_wrong_example_is_noticed(line, cut_down):
    with pytest.raises(AssertionError, match=line):
        run_command(line.split())


@pytest.mark.parametrize("page", PAGES, ids=page_name)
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
