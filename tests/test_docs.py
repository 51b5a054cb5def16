"""The manual's examples do what it says of them, and its links lead somewhere.

Each page runs from top to bottom in a folder of its own. A training run is planned just as it is
written, and that plan is checked. The run is then made with a tiny model for one epoch, so that
all pages share a few compiled programs, and its files and printed results are checked too.
"""

import re
import shlex
import shutil
import socket
from dataclasses import replace
from pathlib import Path

import pytest
from huggingface_hub import constants as hub_settings

import densenet_jax as dn
from densenet_jax.cli.main import build_parser, main
from densenet_jax.training import fit
from densenet_jax.training.defaults import ModelRequest
from densenet_jax.training.options import Options
from densenet_jax.training.plan import make_plan
from tests.manual import claims, inputs
from tests.manual.pages import (
    PAGES,
    ROOT,
    find_our_arguments,
    find_reason_not_to_run,
    name_page,
    read_blocks,
    read_prose,
    split_commands,
)

AT_FULL_SIZE = ROOT / "docs/python.md"
TINY_RUN = Options(
    recipe="paper", epochs=1, batch_size=4, train_limit=8, test_limit=4, augment=False, devices=1
)
KEPT_OPTIONS = ("seed", "validate", "test_fraction", "freeze_body")
OUTPUTS = ("save_weights", "save_errors", "output", "report", "confusion", "heatmaps")


class Reader:
    """Follows a page's examples in the current folder, and checks each result."""

    def __init__(self, capsys):
        self.capsys, self.names = capsys, {}
        self.plans = []  # Those of the latest example, as it was written.

    def plan_and_shrink(self, model, dataset, loaded, options):
        self.plans.append(make_plan(model, dataset, loaded, options))
        kept = {name: getattr(options, name) for name in KEPT_OPTIONS}
        tiny = ModelRequest() if loaded else inputs.TINY
        return make_plan(tiny, dataset, loaded, replace(TINY_RUN, **kept))

    def run_command(self, words):
        line, arguments = shlex.join(words), find_our_arguments(words)
        if arguments and "--help" in arguments:
            return
        flags = build_parser().parse_args(arguments) if arguments else None
        if find_reason_not_to_run(line):
            return
        assert flags, f"`{line}` is not our program: give the reason in NOT_RUN"
        outputs = {getattr(flags, name, None) for name in OUTPUTS} - {None}
        inputs.provide({*arguments} - outputs)
        self.plans.clear()
        self.capsys.readouterr()
        assert main(arguments) == 0, line
        claims.CHECKS[arguments[0]](flags, self.capsys.readouterr().out, self.plans)
        for name in outputs:
            claims.check_format(Path(name))

    def run_python(self, text):
        code, quoted = compile(text, "example", "exec"), re.findall(r'"([\w./]+)"', text)
        if find_reason_not_to_run(text):
            return
        inputs.provide(quoted)
        # A tiny run fills no row of the tables, so the rows that an example reads are finished.
        shutil.rmtree("results/weights", ignore_errors=True)
        for row in "L40-k12-C10+", "L40-k12-C10":
            for seed in range(3):
                inputs.write_history(f"results/{row}_seed-{seed}.npz", row, seed)
        self.plans.clear()
        exec(code, self.names)
        for name in quoted:
            if Path(name).suffix or name.endswith("/"):
                claims.check_format(Path(name))


@pytest.fixture(scope="module")
def downloads(tmp_path_factory):
    inputs.write_cifar(folder := tmp_path_factory.mktemp("downloads"))
    inputs.write_hub_cache(folder)
    yield folder
    shutil.rmtree(folder)


@pytest.fixture
def reader(downloads, tmp_path, monkeypatch, capsys):
    reader = Reader(capsys)
    monkeypatch.setattr(fit, "make_plan", reader.plan_and_shrink)
    monkeypatch.setenv("DENSENET_JAX_DATA", str(downloads))
    monkeypatch.setattr(hub_settings, "HF_HUB_CACHE", str(downloads))
    monkeypatch.setattr(socket, "getaddrinfo", lambda *_, **__: pytest.fail("it tried to download"))
    monkeypatch.chdir(tmp_path)
    shutil.copytree(ROOT / "results", "results", ignore=shutil.ignore_patterns("weights"))
    return reader


@pytest.mark.parametrize("page", [page for page in PAGES if page != AT_FULL_SIZE], ids=name_page)
def test_the_examples_do_what_they_claim(page, reader):
    for language, text in read_blocks(page):
        if language == "python":
            reader.run_python(text)
        elif language in ("sh", "bash"):
            for words in split_commands(text):
                reader.run_command(words)
    if check := claims.PYTHON_CHECKS.get(name_page(page)):
        check(reader.names, reader.plans)


def test_settings_that_a_tiny_run_lacks_are_planned_and_then_dropped(reader):
    reader.run_command(
        ["densenet-jax", "train", "--optimizer=muon", "--shift=1", "--save-errors=e.npz"]
    )
    assert (reader.plans[0].recipe.optimizer, reader.plans[0].augmentation.shift) == ("muon", 1)
    assert len(dn.load_history("e.npz")) == 1


@pytest.mark.parametrize(
    "line", ["densenet-jax train --shift 99", "densenet-jax plot unknown.npz", "make all"]
)
def test_a_wrong_example_is_noticed(line, reader):
    with pytest.raises(AssertionError, match=line):
        reader.run_command(line.split())


def test_a_run_that_is_not_the_documented_one_is_noticed(reader, monkeypatch):
    monkeypatch.setitem(claims.ORIGINAL_RUN, "epochs", 299)
    with pytest.raises(AssertionError, match="299"):
        reader.run_command(["densenet-jax", "train"])


def test_the_python_page_runs_at_full_size(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = {}
    for _, text in read_blocks(AT_FULL_SIZE):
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
    found = [*map(find_our_arguments, split_commands(script))]
    assert found == [None, ["summary", "-L", "7"], None, ["train", "-k", "2"], ["plot", "a"]]


@pytest.mark.parametrize("page", PAGES, ids=name_page)
def test_every_relative_link_leads_to_a_file_and_a_heading(page):
    for name, anchor in re.findall(r"\]\((?!\w+:)([^)#\s]*)#?([^)\s]*)\)", read_prose(page)):
        target = page.parent / name if name else page
        assert target.exists()
        if anchor:
            headings = re.findall(r"^#+ (.*)", read_prose(target).lower(), re.M)
            assert anchor in [re.sub(r"[^\w -]", "", each).replace(" ", "-") for each in headings]


@pytest.mark.parametrize("command", ["train", "summary", "export"])
def test_every_flag_is_in_the_reference(command, capsys):
    with pytest.raises(SystemExit):
        build_parser().parse_args([command, "--help"])
    flag = re.compile(r"--[a-z][a-z-]*[a-z]")
    usage = capsys.readouterr().out.partition("\n\n")[0]
    reference = (ROOT / "docs/commands.md").read_text(encoding="utf-8")
    assert set(flag.findall(usage)) <= set(flag.findall(reference))
