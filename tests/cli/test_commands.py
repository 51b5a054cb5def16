"""`train`, `summary` and `export`, as they are typed."""

import json
import os
import re
import subprocess
import sys
from dataclasses import fields
from pathlib import Path
from types import SimpleNamespace

import jax
import numpy as np
import pytest

import densenet_jax as dn
from densenet_jax.cli import narrator, terminal
from densenet_jax.cli.main import build_parser, main
from densenet_jax.training.options import Options
from tests.training import tiny

ROOT = Path(__file__).parents[2]
LASAGNE_WEIGHTS = ROOT / "tests/oracles/lasagne/fast_L10_k4/final.npz"


@pytest.fixture
def folder(tmp_path, monkeypatch):
    """The working folder, with good data in data.npz and bad data beside it."""
    monkeypatch.chdir(tmp_path)
    (x, y), (x_test, y_test) = tiny.separable(), tiny.separable(seed=1)
    np.savez("data.npz", x_train=x, y_train=y, x_test=x_test, y_test=y_test)
    Path("cut.npz").write_bytes(Path("data.npz").read_bytes()[:5000])
    np.savez("label.npz", x_train=x, y_train=y + (np.arange(64) == 9), class_names=["a", "b"])
    x[7, 0, 0, 0] = np.nan
    np.savez("nan.npz", x_train=x, y_train=y)
    return tmp_path


def parsed(line):
    return build_parser().parse_args(["train", *line.split()])


def instead_of_training(monkeypatch, act):
    """Makes `train` call `act` once it has planned the run and said so, and before it compiles."""
    say = narrator.Narrator.planned
    monkeypatch.setattr(narrator.Narrator, "planned", lambda *given: (say(*given), act()))


def assert_refused(line, message, capsys):
    assert main(line.split()) == 2
    output, errors = capsys.readouterr()
    assert output == ""
    assert re.fullmatch(f"error: .*{message}.*\n", errors)


@pytest.mark.parametrize(
    "line",
    [
        "-L=100 -k=24 --dropout=.2 --no-augment --epochs=5 --eta=.5 --save-weights=w --save-e=e",
        "-L100 -k 24 --drop .2 --no-aug --ep 5 --et .5 --save-w w --save-errors e",
        "--depth 100 --growth-rate 24 --dr=.2 --augment --no-a --epoch 5 --eta .5 --save-w w "
        "--save-e e",
    ],
)
def test_the_originals_flags_and_their_abbreviations(line):
    expected = {"depth": 100, "growth_rate": 24, "dropout": 0.2, "augment": False, "epochs": 5}
    expected |= {"learning_rate": 0.5, "save_weights": "w", "save_errors": "e"}
    assert vars(parsed(line)) == vars(parsed("")) | expected
    assert parsed(line).dataset == "cifar10"


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("--validate --validate-test", "test"),
        ("--validate-test --validate", True),
        ("--validate-test --no-validate", False),
        ("--no-val --validate-t", "test"),
    ],
)
def test_the_last_validation_flag_wins(line, expected):
    assert parsed(line).validate == expected


def test_python_and_the_command_line_have_the_same_options():
    assert {field.name for field in fields(Options)} <= vars(parsed("")).keys()
    assert Options(init=parsed("--init wrn").init).init == "wrn"


def test_training_prints_the_originals_labels_and_writes_its_files(folder, capsys):
    line = "train --dataset data.npz --validate-test --epochs 2 --save-weights w --save-errors e"
    assert main([*line.split(), *tiny.FLAGS]) == 0
    output, log = capsys.readouterr()

    with np.load("e.npz") as file:
        errors = file["errors"]
    labels = ["training loss:", "L2 loss:", "validation loss:", "validation error:"]
    expected = [
        [label, f"{100 * value:.2f}%" if "error" in label else f"{value:.6f}"]
        for row in errors
        for label, value in zip(labels, row, strict=True)
    ]
    expected += [["test loss:", expected[-2][1]], ["test error:", expected[-1][1]]]
    assert [[*pair] for pair in re.findall(r"^  ([\w ]+:)\s+(\S+)$", output, re.M)] == expected
    assert "\nFinal results:\n  test loss:" in output
    assert "Recipe: quick" in output
    assert re.findall(r"^Epoch (\d)/2", log, re.M) == ["1", "2"]
    assert not re.search("[\r\x1b]", output + log)
    assert dn.load("w.npz", devices=1).evaluate("data.npz")["loss"] == errors[-1, 2]


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--colour", "unrecognized arguments: --colour"),
        ("--epochs many", "--epochs: invalid int value"),
        ("--epochs 0", "epochs must be a whole number above 0"),
        ("--eta nan", "learning rate must be a finite number"),
        ("--seed -1", "seed must be"),
        ("--dropout 20", "dropout must be at least 0 and below 1"),
        ("-L 41", "use 40 or 43"),
        ("--model wrn-30-2", "use 28 or 34"),
        ("--model wrn-16-1 -k 12", "has no growth rate"),
        ("--model densenet121", "needs at least 29"),
        ("-k 99999999999999999999", "past the limit"),
        ("--blocks 1,1 -k 60000 --kernel-size 99", "GB of memory"),
        ("--freeze-body", "give weights to load"),
        ("--load-weights missing.npz", "missing.npz"),
        ("--dataset cifar-10", "'cifar-10' is no file or folder"),
        ("--dataset cut.npz", "cut.npz is not a whole .npz file"),
        ("--dataset nan.npz", "nan.npz.*row 7"),
        ("--dataset label.npz", "label.npz.*row 9"),
        ("--save-weights nowhere/w.npz", "cannot write nowhere/w.npz"),
        ("--save-errors .", "cannot write '.'"),
        ("--save-weights data", "data.npz is also an input"),
        ("--save-weights same.npz --save-errors ./same", "the weights and the errors"),
    ],
)
def test_a_mistake_is_one_line_before_any_compiling(flags, message, folder, capsys, monkeypatch):
    instead_of_training(monkeypatch, lambda: pytest.fail("training began"))
    before = {path: path.read_bytes() for path in folder.iterdir()}
    assert_refused(f"train --dataset data.npz {flags}", message, capsys)
    assert {path: path.read_bytes() for path in folder.iterdir()} == before


@pytest.mark.parametrize("zeros", [np.zeros, jax.numpy.zeros], ids=["NumPy", "XLA"])
def test_running_out_of_memory_is_one_line(zeros, folder, capsys, monkeypatch):
    monkeypatch.setattr(
        narrator.Narrator, "planned", lambda *_: np.asarray(zeros(1 << 55, "uint8"))
    )
    assert_refused("train --dataset data.npz", r"out of memory \(.+\): use a smaller", capsys)


def test_a_fault_of_ours_keeps_its_traceback(folder, monkeypatch):
    instead_of_training(monkeypatch, lambda: int("a fault"))
    with pytest.raises(ValueError, match="a fault"):
        main(["train", "--dataset=data.npz"])


@pytest.mark.parametrize(("is_terminal", "shown"), [(True, "14"), (False, "1234")])
def test_only_a_terminal_skips_short_epochs(is_terminal, shown, folder, capsys, monkeypatch):
    monkeypatch.setattr(sys.stdout, "isatty", lambda: is_terminal)
    monkeypatch.setattr(narrator, "time", SimpleNamespace(monotonic=lambda: 0))
    assert main(["train", "--dataset=data.npz", "--epochs=4", *tiny.FLAGS]) == 0
    output, log = capsys.readouterr()
    assert re.findall(r"^Epoch (\d)/4", log, re.M) == [*shown]
    assert output.count("training loss:") == len(shown)


def test_an_output_never_replaces_the_test_file_that_is_found_by_its_name(folder, capsys):
    for name, (x, y) in {"a_train": tiny.separable(), "a_test": tiny.separable(seed=1)}.items():
        np.savez(name, x_train=x, y_train=y)
    assert_refused("train --dataset a_train.npz --save-errors a_test", "also an input", capsys)


@pytest.mark.parametrize(("shift", "text"), [(0, "no augmentation"), (2, "by shifts of 2")])
def test_the_augmentation_is_told_as_it_is(shift, text, folder, capsys, monkeypatch):
    instead_of_training(monkeypatch, sys.exit)
    with pytest.raises(SystemExit):
        main(["train", "--dataset=data.npz", f"--shift={shift}"])
    assert f" {text}\n" in capsys.readouterr().out


def test_planning_a_run_compiles_nothing(folder, caplog, monkeypatch):
    instead_of_training(monkeypatch, lambda: sys.exit("planned"))
    with jax.log_compiles(), pytest.raises(SystemExit, match="planned"):
        main(["train", "--dataset=data.npz", "--blocks=1,2", "-k=5", "--head-units=7"])
    assert not [text for text in caplog.messages if text.startswith("Compiling")]


@pytest.mark.parametrize(
    "program", [["train_test.py"], ["-m", "densenet_jax"], ["-m", "densenet_jax", "summary"]]
)
def test_help_imports_no_jax(program):
    command = [sys.executable, "-X", "importtime", *program, "--help"]
    result = subprocess.run(command, cwd=ROOT, capture_output=True, text=True, check=True)
    assert result.stdout.startswith("usage: densenet-jax")
    imported = {line.split()[-1] for line in result.stderr.splitlines()}
    assert "densenet_jax.cli.main" in imported
    assert not imported & {"jax", "flax", "numpy"}


def test_the_script_names_a_missing_library_from_any_folder(tmp_path):
    command = [sys.executable, "-S", ROOT / "train_test.py", "--dataset=digits"]  # No packages.
    result = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=False)
    assert result.returncode == 2
    assert re.fullmatch(r"error: .* lacks \w+: activate .*\n", result.stderr)


def test_the_time_left_counts_the_later_epochs(folder, monkeypatch):
    heard = []
    monkeypatch.setattr(terminal.Meter, "__call__", lambda _, *report: heard.append(report))
    assert main(["train", "--dataset=data.npz", "--epochs=3", *tiny.FLAGS]) == 0
    assert {(activity, afterwards) for activity, _, _, afterwards in heard} == {
        *[("epoch 1/3", 128), ("epoch 2/3", 64), ("epoch 3/3", 0)],
        *[("measuring statistics", 0), ("testing", 0)],
    }


@pytest.mark.skipif(os.name == "nt", reason="Windows has no pipes among its files")
def test_saving_never_replaces_a_pipe(tmp_path):
    os.mkfifo(pipe := tmp_path / "pipe")
    with pytest.raises(dn.UserError, match="not a plain file"):
        dn.load(LASAGNE_WEIGHTS).save(pipe)
    assert pipe.is_fifo()


def test_importing_is_lazy_and_changes_no_setting():
    program = """
import os, sys
import densenet_jax as dn
assert "jax" not in sys.modules
import flax.linen, jax, optax
before = dict(jax.config.values), dict(os.environ)
from densenet_jax import *
assert fit is dn.fit
assert before == (dict(jax.config.values), dict(os.environ))
jax.config.update("jax_num_cpu_devices", 3)  # Refused if JAX has started.
"""
    subprocess.run([sys.executable, "-c", program], cwd=ROOT, check=True)


def metered(monkeypatch, seconds_apart):
    clock = iter(range(0, 1000, seconds_apart))
    monkeypatch.setattr(terminal, "time", SimpleNamespace(monotonic=lambda: next(clock)))
    with terminal.Meter() as meter:
        for done in range(100, 700, 100):
            meter("epoch 1/2", done, 600, 600)


def test_a_log_gets_an_occasional_plain_line(monkeypatch, capsys):
    metered(monkeypatch, seconds_apart=10)
    line = "epoch 1/2: 66%, 10.0 examples/s, 0:00:20 left (0:01:20 in all)\n"
    assert capsys.readouterr() == ("", line)


def test_a_terminal_gets_a_bar_at_every_report(monkeypatch, capsys):
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setenv("COLUMNS", "80")
    monkeypatch.setattr(sys.stderr, "isatty", lambda: True)
    metered(monkeypatch, seconds_apart=1)
    output, drawn = capsys.readouterr()
    assert output == ""
    assert set(re.findall(r"(\d+)%, 100.0 examples/s", drawn)) == {"33", "50", "66", "83"}
    assert "\r" in drawn


def summarised(flags, capsys):
    assert main(["summary", "--json", *flags.split()]) == 0
    return json.loads(capsys.readouterr().out)


def test_the_summary_is_a_table_of_stages(capsys):
    assert main(["summary"]) == 0
    rows = [line.split() for line in capsys.readouterr().out.splitlines()]
    assert ["stem", "32x32x16", "432", "884,736"] in rows
    assert rows[-2][:2] == ["total", "1,019,722"]


def test_the_largest_named_model_is_summarised_without_being_made(capsys, caplog):
    with jax.log_compiles():
        found = summarised("--model densenet264", capsys)
    assert (found["parameters"], found["input_shape"]) == (33_337_704, [224, 224, 3])
    assert found["stages"][-2]["shape"] == [7, 7, 2688]
    assert not [text for text in caplog.messages if text.startswith("Compiling")]


def test_memory_follows_the_batch_the_precision_and_the_formulation(capsys):
    flags = ["--batch-size 8", "--precision bfloat16", "", "--formulation standard"]
    needed = [summarised(each, capsys)["memory_bytes"] for each in flags]
    assert needed == sorted(set(needed))


@pytest.mark.parametrize(
    ("name", "options", "shape"),
    [
        ("densenet", {"depth": 10}, (33, 47, 1)),
        ("densenet121", {"blocks": (2, 1, 2), "head_units": (9,)}, (45, 30, 3)),
        ("densenet-bc", {"depth": 10, "kernel_size": 5, "pooling": "flatten"}, (187, 12)),
        ("densenet", {"blocks": (1, 1)}, (5, 6, 7, 2)),
        ("wrn-16-2", {}, (13, 10, 3)),
    ],
)
def test_counts_equal_pytorchs(name, options, shape):
    torch = pytest.importorskip("torch")
    from torch.utils.flop_counter import FlopCounterMode

    from benchmarks import torch_models

    design = dn.architecture(name, **options)
    module = torch_models.build(design, shape, 7).eval()
    with FlopCounterMode(display=False) as counter:
        module(torch.zeros(1, *shape).movedim(-1, 1))
    found = dn.summary(design, shape, 7)
    assert found.flops == counter.get_total_flops()
    assert found.parameters == sum(each.numel() for each in module.parameters())


@pytest.mark.parametrize(
    "flags",
    [
        "-L 3000004",
        "-k 99999999999999999999",
        "--model wrn-10-999999999",
        "--classes 99999999999",
        "--kernel-size 99999",
        "--input-shape 8,8,99999999",
        "--input-shape 99999999,99999999,3",
        f"--batch-size {10**400}",
    ],
    ids=lambda flags: flags[:30],
)
def test_an_absurd_size_is_refused(flags, capsys):
    assert_refused(f"summary {flags}", "past the limit", capsys)


def test_export_writes_the_format_or_says_why_not(folder, capsys):
    dn.load(LASAGNE_WEIGHTS).save("ours.npz")
    assert main(["export", "ours.npz", "--format=lasagne", "--output=theirs.npz"]) == 0
    with np.load("theirs.npz") as exported, np.load(LASAGNE_WEIGHTS) as original:
        assert sorted(exported) == sorted(original)
        for name in original:
            np.testing.assert_allclose(exported[name], original[name], rtol=1e-5, atol=1e-7)

    for flags, message in {
        "torch --output m.safetensors": "cannot hold this model: it needs stem",
        "lasagne --output ours.npz": "also an input",
        "lasagne --output nowhere/m.npz": "cannot write",
    }.items():
        assert_refused(f"export ours.npz --format {flags}", message, capsys)
    assert not Path("m.safetensors").exists()
