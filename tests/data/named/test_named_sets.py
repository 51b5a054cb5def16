import gc
import gzip
import hashlib
import http.server
import os
import pickle
import struct
import subprocess
import sys
import tarfile
import threading
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from scipy.io import savemat
from sklearn.datasets import load_digits

from densenet_jax.data.dataset import Augmentation
from densenet_jax.data.named.cifar import CIFAR10, CIFAR100
from densenet_jax.data.named.downloads import Download, find_data_folder
from densenet_jax.data.named.registry import NAMED
from densenet_jax.data.opening import load_dataset
from densenet_jax.data.splitting import Splitting, divide
from densenet_jax.data.statistics import CIFAR10_NORMALIZATION, measure_normalization
from densenet_jax.errors import UserError
from densenet_jax.tasks import Classification

DEBIAN_FASHION = Path("/usr/share/datasets/fashion-mnist")
PLANES = np.random.default_rng(0).integers(0, 256, (4, 3, 32, 32), np.uint8)
LABELS = [2, 0, 1, 2]
NAMES = ("plane", "car", "bird")


@pytest.fixture(params=["cifar10", "cifar100"])
def cifar(request, monkeypatch):
    """The name and layout of a CIFAR with four images in each file."""
    layout = {"cifar10": CIFAR10, "cifar100": CIFAR100}[request.param]
    layout = replace(layout, batch_sizes={"train": 4, "test": 4})
    monkeypatch.setitem(NAMED, request.param, layout)
    return request.param, layout


def write_binary(write, layout, labels=LABELS):
    coarse = [[19]] * 4 if layout.label_bytes == 2 else np.empty((4, 0))
    records = np.column_stack([coarse, labels, PLANES.reshape(4, -1)]).astype(np.uint8)
    for name in (*layout.batches["train"], *layout.batches["test"]):
        write(f"{layout.binary_folder}/{name}.bin", records.tobytes())
    return write(f"{layout.binary_folder}/{layout.names_file}", "\n".join(NAMES) + "\n\n").parent


def python2_batch(label_key):
    """The opcodes that Python 2 wrote for the official files, whose strings are bytes."""

    def text(content):
        return b"T" + struct.pack("<i", len(content)) + content

    dtype = b"cnumpy\ndtype\n" + text(b"u1") + b"K\x00K\x01\x87R(K\x03" + text(b"|")
    dtype += b"NNNJ\xff\xff\xff\xffJ\xff\xff\xff\xffK\x00tb"
    array = b"cnumpy.core.multiarray\n_reconstruct\ncnumpy\nndarray\nK\x00\x85" + text(b"b")
    array += b"\x87R(K\x01K\x04M\x00\x0c\x86" + dtype + b"\x89" + text(PLANES.tobytes()) + b"tb"
    labels = b"](" + b"".join(b"K" + bytes([label]) for label in LABELS) + b"e"
    return b"\x80\x02}(" + text(b"data") + array + text(label_key.encode()) + labels + b"u."


def write_python(write, layout):
    for name in (*layout.batches["train"], *layout.batches["test"]):
        write(f"{layout.python_folder}/{name}", python2_batch(f"{layout.python_prefix}labels"))
    meta = pickle.dumps({f"{layout.python_prefix}label_names": list(NAMES)}, 2)
    return write(f"{layout.python_folder}/{layout.python_meta}", meta).parent


def archived(folder, path):
    path.parent.mkdir(exist_ok=True)
    with tarfile.open(path, "w:gz") as archive:
        archive.add(folder, folder.name)
    return path


@pytest.mark.parametrize("writer", [write_binary, write_python])
@pytest.mark.parametrize("packed", [False, True])
def test_cifar_on_disk_needs_no_network(cifar, write, tmp_path, offline, writer, packed):
    name, layout = cifar
    folder = writer(write, layout)
    if packed:
        folder = archived(folder, tmp_path / "packed" / layout.download.name)
    dataset = load_dataset(name, data_dir=folder.parent)
    assert dataset.task == Classification(NAMES)
    assert dataset.train.targets.tolist() == LABELS * len(layout.batches["train"])
    np.testing.assert_array_equal(dataset.test.inputs, PLANES.transpose(0, 2, 3, 1))
    assert (dataset.augmentation, dataset.augment_by_default) == (Augmentation(True, 4), True)
    assert (dataset.paper_set, dataset.official_order) == (name, True)
    assert set(map(Path, dataset.files)) == ({folder} if packed else set(folder.iterdir()))


def test_a_pickle_runs_no_code(cifar, write, tmp_path):
    class Makes:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "made"),)

    name, layout = cifar
    (write_python(write, layout) / layout.batches["test"][0]).write_bytes(pickle.dumps(Makes()))
    with pytest.raises(UserError, match="mkdir"):
        load_dataset(name, data_dir=tmp_path)
    assert not (tmp_path / "made").exists()


def test_damaged_cifar_is_named(cifar, write, tmp_path):
    name, layout = cifar
    folder = write_binary(write, layout, [0, 1, 3, 2])
    with pytest.raises(UserError, match=r"row 2: the target '3' is not among the declared"):
        load_dataset(name, data_dir=tmp_path)
    archive = archived(folder, tmp_path / "packed" / layout.download.name)
    archive.write_bytes(archive.read_bytes()[:-4])
    with pytest.raises(UserError, match=r"tar\.gz is damaged"):
        load_dataset(name, data_dir=archive.parent)
    batch = folder / f"{layout.batches['test'][0]}.bin"
    batch.write_bytes(batch.read_bytes()[:3074])
    with pytest.raises(UserError, match=f"{batch.name} does not hold"):
        load_dataset(name, data_dir=tmp_path)
    batch.unlink()
    with pytest.raises(UserError, match=f"lacks '{batch.name}'"):
        load_dataset(name, data_dir=tmp_path)


@pytest.mark.filterwarnings("ignore:unclosed <socket:ResourceWarning")
@pytest.mark.parametrize("fault", ["503", "html", "half"])
def test_a_failed_download_caches_nothing_and_a_retry_works(tmp_path, monkeypatch, fault):
    content = bytes(range(256)) * 100
    answers = [fault, "whole"]

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            answer = answers.pop(0)
            body = b"<html>Sign in</html>" if answer == "html" else content
            self.send_response(503 if answer == "503" else 200)
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            self.wfile.write(body[:1000] if answer == "half" else body)

    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with http.server.HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        url = f"http://127.0.0.1:{server.server_port}/set.tar.gz"
        download = Download(url, hashlib.sha256(content).hexdigest())
        try:
            with pytest.raises(UserError, match="digits works offline") as caught:
                download.fetch(tmp_path / "data")
            assert f"put a copy in {tmp_path / 'data'}" in str(caught.value)
            assert not list(tmp_path.glob("data/*"))
            assert download.fetch(tmp_path / "data").read_bytes() == content
        finally:
            server.shutdown()
    # pooch leaves the socket of a failed download to the collector, which would warn in any test.
    del caught
    gc.collect()


def test_the_data_folder_is_the_flag_then_the_variable(monkeypatch):
    monkeypatch.setenv("DENSENET_JAX_DATA", "/from/variable")
    assert (find_data_folder("flag"), find_data_folder(None)) == (
        Path("flag"),
        Path("/from/variable"),
    )


def test_real_cifar10(cifar10_dir, offline):
    dataset = load_dataset("cifar10", data_dir=cifar10_dir)
    assert np.bincount(dataset.train.targets).tolist() == [5000] * 10
    assert dataset.task.names[dataset.train.targets[0]] == "frog"
    assert dataset.train.inputs[0, 0, 0].tolist() == [59, 62, 63]
    measured = measure_normalization(dataset.train.inputs)
    assert measured.mean == pytest.approx(CIFAR10_NORMALIZATION.mean, rel=1e-12)
    assert measured.std == pytest.approx(CIFAR10_NORMALIZATION.std, rel=1e-12)
    validation = divide(dataset, Splitting(validate=True)).dataset.validation
    np.testing.assert_array_equal(validation.inputs, dataset.train.inputs[-5000:])
    few = divide(dataset, Splitting(train_limit=128, test_limit=64)).dataset
    np.testing.assert_array_equal(few.test.inputs, dataset.test.inputs[:64])


def test_the_named_sets_import_no_optional_library():
    slow = "{'PIL', 'pooch', 'sklearn', 'clevercsv', 'tensorflow_datasets', 'torch'}"
    code = f"import sys, densenet_jax.data.opening; assert not {slow} & set(sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True)


def test_digits():
    dataset, digits = load_dataset("digits"), load_digits()
    np.testing.assert_array_equal(dataset.test.inputs[..., 0], digits.images[-360:])
    np.testing.assert_array_equal(dataset.train.targets, digits.target[:-360])
    assert not dataset.augment_by_default


def test_svhn_joins_the_extra_set_and_calls_ten_zero(tmp_path, offline):
    for part in ("train", "extra", "test"):
        content = {"X": PLANES.transpose(2, 3, 1, 0), "y": np.uint8([[10], [1], [9], [2]])}
        savemat(tmp_path / f"{part}_32x32.mat", content)
    dataset = load_dataset("svhn", data_dir=tmp_path)
    assert dataset.train.targets.tolist() == [0, 1, 9, 2] * 2
    np.testing.assert_array_equal(dataset.train.inputs[4:], PLANES.transpose(0, 2, 3, 1))
    (tmp_path / "test_32x32.mat").write_text("<html>")
    with pytest.raises(UserError, match=r"test_32x32\.mat is damaged"):
        load_dataset("svhn", data_dir=tmp_path)


def test_mnist(write, tmp_path, offline):
    images = struct.pack(">4I", 0x803, 4, 32, 32) + PLANES[:, 0].tobytes()
    for split in ("train", "t10k"):
        path = write(f"mnist/{split}-images-idx3-ubyte.gz", gzip.compress(images))
        labels = struct.pack(">2I", 0x801, 4) + bytes(LABELS)
        write(f"mnist/{split}-labels-idx1-ubyte.gz", gzip.compress(labels))
    dataset = load_dataset("mnist", data_dir=tmp_path)
    np.testing.assert_array_equal(dataset.test.inputs[..., 0], PLANES[:, 0])
    assert dataset.test.targets.tolist() == LABELS
    path.write_bytes(path.read_bytes()[:-20])
    with pytest.raises(UserError, match=r"t10k-images.* is damaged"):
        load_dataset("mnist", data_dir=tmp_path)


@pytest.mark.skipif(not DEBIAN_FASHION.exists(), reason="needs Debian's dataset-fashion-mnist")
def test_real_fashion_mnist(offline):
    dataset = load_dataset("fashion-mnist", data_dir=DEBIAN_FASHION)
    assert dataset.train.inputs.shape == (60000, 28, 28, 1)
    assert np.bincount(dataset.test.targets).tolist() == [1000] * 10
    assert dataset.task.names[dataset.train.targets[0]] == "Ankle boot"
    with pytest.raises(UserError, match="holds fashion-mnist, not mnist"):
        load_dataset("mnist", data_dir=DEBIAN_FASHION)
