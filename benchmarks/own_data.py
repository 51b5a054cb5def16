"""Test results of the default settings on small real data sets. docs/own-data.md has the table."""

import argparse
import statistics
import time
from pathlib import Path

import densenet_jax as dn

SEEDS = range(5)
SERIES = ("ECG200", "GunPoint", "BasicMotions", "Tecator")
PRETRAINED = "hf:timm/densenet121.tv_in1k"


def measure_row(name: str, data: Path | str, devices: int | None, frozen: str | None = None) -> str:
    """Train on one data set with each seed.

    Args:
        name: The data set's name in the table.
        data: Its path, or the name that `fit` knows it by.
        devices: How many to train on. None means all.
        frozen: Pretrained weights whose body stays frozen, if any.

    Returns:
        A row with the median result, each seed's, and the CPU time of the first and a later run.
    """
    results, seconds = [], []
    for seed in SEEDS:
        began = time.process_time()
        run = dn.fit(
            None,
            data,
            seed=seed,
            devices=devices,
            weights=frozen,
            freeze_body=bool(frozen),
            score_all=True,
        )
        seconds.append(time.process_time() - began)
        results.append(run.test["rmse"] if "rmse" in run.test else 100 * (1 - run.test["error"]))
    form = "RMSE {:.2f}" if "rmse" in run.test else "{:.1f}%"
    median, each = form.format(statistics.median(results)), ", ".join(f"{x:.2f}" for x in results)
    times = f"{seconds[0]:.0f} | {statistics.median(seconds[1:]):.0f}"
    return f"| {name} | {median} | {each} | {times} |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="holds series/NAME/ and photos/{train,val}/")
    parser.add_argument("--devices", type=int, help="default: all")
    arguments = parser.parse_args()
    folder, devices = arguments.folder, arguments.devices
    print("| Data | Median | Seeds 0 to 4 | CPU s, first run | CPU s, later |\n" + "|---" * 5 + "|")
    for name in SERIES:
        print(measure_row(name, folder / "series" / name, devices), flush=True)
    print(measure_row("digits", "digits", devices), flush=True)
    print(measure_row("photos, body frozen", folder / "photos", devices, PRETRAINED))


if __name__ == "__main__":
    main()
