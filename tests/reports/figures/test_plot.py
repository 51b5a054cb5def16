"""Curves by epoch."""

import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import matplotlib
import numpy as np
import pytest
from numpy.testing import assert_allclose

import densenet_jax as dn
from densenet_jax.papers.published import find_row
from densenet_jax.reports.figures import style as figures
from densenet_jax.reports.figures.curves import find_rate_drops
from tests.reports.reading import texts

ORIGINAL = Path(__file__).parents[2] / "oracles/lasagne/fast_L10_k4/errors.npz"


def history(metric="error", **settings):
    """The first three epochs of a row's run."""
    columns = ("training loss", "L2 loss", "validation loss", f"validation {metric}")
    errors, rates = np.linspace(0.9, 0.1, 12).reshape(3, 4), np.array([0.1, 0.1, 0.01])
    settings = find_row("L40-k12-C10+").facts | settings
    context = {"paper_set": "cifar10", "products": "float32"}
    return dn.History(errors, columns, rates, np.ones(3), settings, context)


def lines(figure, panel, label):
    (axes,) = (axes for axes in figure.axes if axes.get_ylabel() == panel)
    return [line for line in axes.lines if line.get_label() == label]


def test_the_originals_files(tmp_path):
    errors = dn.load_history(ORIGINAL).errors
    np.savez(tmp_path / "two.npz", errors=errors[:, :2])
    figure = dn.plot([ORIGINAL, tmp_path / "two.npz"])
    assert_allclose([x.get_ydata() for x in lines(figure, "loss", "training")], [errors[:, 0]] * 2)
    (curve,) = lines(figure, "error (%)", "validation")
    assert_allclose(curve.get_data(), [range(1, 9), 100 * errors[:, 3]])
    assert [line.get_xdata()[0] for line in lines(figure, "loss", "rate drop")] == [4, 6]
    assert [axes.get_ylabel() for axes in dn.plot(tmp_path / "two.npz").axes] == ["loss", "L2 term"]


def test_a_smooth_schedule_has_no_drops_and_is_drawn_itself():
    smooth = history(schedule={"warm_up": 0.15})
    assert find_rate_drops(history()).tolist() == [2]
    assert find_rate_drops(smooth).tolist() == []
    (curve,) = lines(dn.plot(smooth), "rate at the epoch's start", "training")
    assert_allclose(curve.get_ydata(), smooth.rates)


def test_only_a_row_brings_the_papers_figure():
    figure = dn.plot(history())
    assert lines(figure, "error (%)", "L40-k12-C10+")[0].get_ydata()[0] == 5.24
    assert "DenseNet L=40 k=12 (epoch 3 of 300)" in texts(figure)
    assert not any("paper" in text for text in texts(dn.plot(history(epochs=3))))
    assert "paper's L40-k12-C10: 7.00%" in texts(dn.plot(history(epochs=3), row="l40-k12-c10"))


def test_each_metric_has_its_own_panel_and_units():
    runs = [replace(history(name, epochs=3), test={name: 0.25}) for name in ("rmse", "auc")]
    figure = dn.plot(runs)
    for panel in ("RMSE", "mean AUC"):
        assert_allclose(lines(figure, panel, "validation")[0].get_ydata(), runs[0].errors[:, 3])
        assert_allclose(lines(figure, panel, "final test")[0].get_data(), [[3], [0.25]])


def test_labels_stay_text_and_no_setting_changes(tmp_path, monkeypatch):
    monkeypatch.setattr(figures, "FALLBACK_FONTS", ())
    before = dict.copy(matplotlib.rcParams)  # Reading the backend by name would choose one.
    broken = replace(history(), errors=np.full((3, 4), np.nan))
    figure = dn.plot({r"_a $\bad{$": history(), "猫\x1b": broken}, tmp_path / "p.svg")
    labels = [text.get_text().partition(" (")[0] for text in figure.legends[1].get_texts()]
    assert labels[:2] == [r"_a $\bad{$", r"\u732b\x1b"]
    assert before == dict.copy(matplotlib.rcParams)


def test_a_character_is_drawn_by_a_font_that_has_it(monkeypatch):
    monkeypatch.setattr(figures, "FALLBACK_FONTS", ("No such font", "STIXGeneral"))
    figure = dn.plot({"⌖": history()})
    figure.draw_without_rendering()  # A missing glyph would warn.
    assert figure.legends[1].get_texts()[0].get_text().startswith("⌖")


def test_plotting_listing_and_summing_up_import_neither_jax_nor_pyplot(tmp_path):
    history().save(tmp_path / "run.npz")
    script = (
        "import sys; from densenet_jax.cli.main import main; "
        "assert main(['reproduce', '--results', sys.argv[1]]) == 0; "
        "assert main(['summary']) == 0; "
        "assert 'matplotlib' not in sys.modules; "
        "assert main(['plot', sys.argv[1] + '/run.npz']) == 0; "
        "assert not {'jax', 'matplotlib.pyplot'} & {*sys.modules}"
    )
    subprocess.run([sys.executable, "-c", script, tmp_path], check=True, capture_output=True)
    assert (tmp_path / "run.plot.png").read_bytes().startswith(b"\x89PNG")


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["absent.npz"], "cannot read absent.npz"),
        ([ORIGINAL.with_name("final.npz"), "--output", "p.png"], "no `errors`"),
        (["empty.npz"], "no finished epoch"),
        (["run.npz", "--output", "run.npz"], "ends in .png"),
        (["run.npz", "--label", "a", "--label", "b"], "for each"),
        (["run.npz", "--row", "L40-k12-C11"], "try L40-k12-C10"),
    ],
)
def test_refusals(command, arguments, cause):
    history().save("run.npz")
    np.savez("empty.npz", errors=np.zeros((0, 4)))
    assert cause in command("plot", *arguments, status=2)
