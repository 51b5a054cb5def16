"""Python sources of (x, y) pairs: PyTorch data sets and loaders, TFDS, lists and generators."""

import hashlib
import sys
import zlib
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from densenet_jax.data.dataset import Inputs, Stream
from densenet_jax.data.description import InputFormat
from densenet_jax.data.examples import Examples, RawDataset
from densenet_jax.data.readers.arrays import (
    convert_values,
    describe_layout,
    infer_format,
    is_tensor,
    move_channels_last,
    to_numpy,
)
from densenet_jax.errors import UserError

SECOND_READS = 1_000  # Finds a transform that acts on one example in a hundred, almost surely.
MAX_HELD_BYTES = 16 << 30


@dataclass(eq=False)
class Pairs(Stream):
    """Asks its source anew for every example, so that random transforms stay random."""

    source: "_Indexed | _Passes"
    positions: np.ndarray
    checksums: np.ndarray  # By position.
    example: np.ndarray
    varies: bool

    def __post_init__(self) -> None:
        self.shape, self.dtype = (len(self.positions), *self.example.shape), self.example.dtype

    def read(self, indices: np.ndarray, seeds: np.ndarray | None = None) -> np.ndarray:
        positions, rows = np.unique(self.positions[indices], return_inverse=True)
        batch = np.empty((len(positions), *self.shape[1:]), self.dtype)
        for row, position in enumerate(positions.tolist()):
            batch[row] = self.source.input(position)
        return batch[rows]

    def __getitem__(self, indices: np.ndarray) -> Self:
        return replace(self, positions=self.positions[indices])

    def fingerprint(self) -> bytes:
        content = self.positions if self.varies else self.checksums[self.positions]
        return hashlib.sha256(repr(self.shape).encode() + content.tobytes()).digest()


class _Converter:
    """Makes each item of one source a raw input, alike in shape and type, and a label."""

    def __init__(self, source: Any, origin: str, expected: InputFormat | None) -> None:
        self.origin, self._expected = origin, expected
        self._keys = getattr(getattr(source, "dataset_info", None), "supervised_keys", None)
        self._first: np.ndarray | None = None
        self.notes: tuple[str, ...] = ()

    def pair(self, item: Any) -> tuple[Any, Any]:
        if isinstance(item, dict):
            item = [item[key] for key in self._keys or ("image", "label") if key in item]
        if not isinstance(item, tuple | list) or len(item) != 2:
            raise UserError(
                f"{self.origin} must be an (x, y) tuple of arrays, or give (x, y) pairs"
            )
        return item[0], item[1]

    def __call__(self, item: Any, row: int) -> tuple[np.ndarray, np.ndarray]:
        x, y = self.pair(item)
        place = f"{self.origin}, row {row}"
        if hasattr(x, "getbands"):
            from densenet_jax.data.readers.pictures import (
                decode,  # Imports Pillow, as the caller has.
            )

            x = np.atleast_3d(np.asarray(decode(x)))
        given = to_numpy(x, place)
        batch = move_channels_last(given[None], place, is_tensor(x), self._expected)
        # A copy, since a source may fill the same buffer again.
        example = np.array(convert_values(batch, self.origin, row)[0], order="C")
        if self._first is None:
            self._first, self.notes = example, describe_layout(given.shape, example.shape)
        if (example.shape, example.dtype) != (self._first.shape, self._first.dtype):
            raise UserError(
                f"{place} is {example.dtype} {example.shape} but the first example is "
                f"{self._first.dtype} {self._first.shape}; make the source resize them alike"
            )
        return example, np.array(to_numpy(y, place))


class _Indexed:
    """A source with random access. A DataLoader's is its data set, through its `collate_fn`."""

    def __init__(self, source: Any, convert: _Converter) -> None:
        self._convert, self._items = convert, source
        self._loader = source if _is_torch(source, "DataLoader") else None
        self._order = range(len(source)) if self._loader is None else _sampled(source)

    def __len__(self) -> int:
        return len(self._order)

    def __getitem__(self, position: int) -> tuple[np.ndarray, np.ndarray]:
        if self._loader is None:
            return self._convert(self._items[position], position)
        item = self._loader.dataset[int(self._order[position])]
        if self._loader.batch_sampler is None:
            return self._convert(self._loader.collate_fn(item), position)
        x, y = self._convert.pair(self._loader.collate_fn([item]))
        return self._convert((x[0], y[0]), position)

    def input(self, position: int) -> np.ndarray:
        return self[position][0]


class _Passes:
    """A source that can only be run through: run again whenever an example is wanted again."""

    def __init__(self, source: Any, convert: _Converter) -> None:
        self._source, self._convert = source, convert
        self.inputs, self.labels = self.run()
        self._used = np.zeros(len(self.inputs), bool)

    def run(self) -> tuple[list[np.ndarray], np.ndarray]:
        inputs: list[np.ndarray] = []
        labels = []
        for row, item in enumerate(self._items()):
            example, label = self._convert(item, row)
            if (row + 1) * (example.nbytes + 512) > MAX_HELD_BYTES:
                raise UserError(
                    f"{self._convert.origin} gives over {MAX_HELD_BYTES >> 30} GiB; "
                    "remove any repeat(), or give a source that can be indexed"
                )
            inputs.append(example)
            labels.append(label)
        return inputs, to_numpy(labels, f"the y of {self._convert.origin}")

    def _items(self) -> Iterator[tuple[Any, Any]]:
        batched = True
        for index, item in enumerate(self._source):
            x, y = self._convert.pair(item)
            if index == 0:
                batched = np.ndim(x) > 1 and np.shape(y)[:1] == np.shape(x)[:1]
            yield from zip(x, y, strict=True) if batched else [(x, y)]

    def input(self, position: int) -> np.ndarray:
        if self._used[position]:
            self.renew(*self.run())
        self._used[position] = True
        return self.inputs[position]

    def renew(self, inputs: list[np.ndarray], labels: np.ndarray) -> None:
        if not np.array_equal(labels, self.labels):
            raise UserError(
                f"{self._convert.origin} has random transforms and changes its order or targets; "
                "remove its shuffle, since training shuffles anyway"
            )
        self.inputs, self._used[:] = inputs, False


def read_pairs(source: Any, origin: str, expected: InputFormat | None) -> RawDataset:
    dataset = source.dataset if _is_torch(source, "DataLoader") else source
    convert = _Converter(dataset, origin, expected)
    indexed = hasattr(dataset, "__getitem__") and hasattr(dataset, "__len__")
    if isinstance(dataset, dict) or not (indexed or hasattr(dataset, "__iter__")):
        raise UserError(f"{origin} is a {type(source).__name__}; give one split's (x, y) pairs")
    if (
        indexed
        and not isinstance(source, list | tuple)
        and not _is_torch(dataset, "IterableDataset")
    ):
        inputs, labels = _read_indexed(_Indexed(source, convert), origin)
    else:
        inputs, labels = _read_passes(source, convert)
    examples = Examples(origin, inputs, labels, _declared_classes(dataset, labels))
    return RawDataset({"train": examples}, infer_format(inputs), notes=convert.notes)


def _read_indexed(source: _Indexed, origin: str) -> tuple[Inputs, np.ndarray]:
    if not len(source):
        raise UserError(f"{origin} holds no examples")
    positions = np.arange(len(source))
    checksums, labels = np.empty(len(source), np.uint32), []
    for position in positions.tolist():
        example, label = source[position]
        checksums[position] = zlib.crc32(example.data)
        labels.append(label)
    varies = False
    for position in np.linspace(0, len(source) - 1, SECOND_READS, dtype=int).tolist():
        example, label = source[position]
        if label.tobytes() != labels[position].tobytes():
            raise UserError(f"{origin}, row {position} changes its target; keep targets fixed")
        if varies := zlib.crc32(example.data) != checksums[position]:
            break
    stream = Pairs(source, positions, checksums, example, bool(varies))
    return stream, to_numpy(labels, f"the y of {origin}")


def _read_passes(source: Any, convert: _Converter) -> tuple[Inputs, np.ndarray]:
    passes = _Passes(source, convert)
    if not passes.inputs:
        raise UserError(f"{convert.origin} holds no examples")
    checksums = _checksums(passes.inputs)
    repeats = (
        0 if isinstance(source, Iterator | list | tuple) else -(-SECOND_READS // len(checksums))
    )
    for _ in range(repeats):
        inputs, labels = passes.run()
        if inputs and not np.array_equal(np.sort(_checksums(inputs)), np.sort(checksums)):
            passes.renew(inputs, labels)
            return Pairs(passes, np.arange(len(inputs)), checksums, inputs[0], True), labels
    if isinstance(source, Iterator):
        convert.notes += (f"{convert.origin} runs only once, so every epoch sees the same values",)
    return np.stack(passes.inputs), passes.labels


def _checksums(inputs: list[np.ndarray]) -> np.ndarray:
    return np.array([zlib.crc32(example.data) for example in inputs], np.uint32)


def _is_torch(value: Any, class_name: str) -> bool:
    module = sys.modules.get("torch.utils.data")
    return module is not None and isinstance(value, getattr(module, class_name))


def _sampled(loader: Any) -> Any:
    """The positions in a DataLoader's data set that it draws from."""
    sampler = getattr(loader.batch_sampler, "sampler", loader.batch_sampler or loader.sampler)
    if _is_torch(sampler, "SubsetRandomSampler"):
        return sampler.indices
    if _is_torch(sampler, "SequentialSampler") or _is_torch(sampler, "RandomSampler"):
        return range(len(sampler.data_source))
    raise UserError(
        f"a DataLoader's {type(sampler).__name__} cannot be followed, since each epoch is a "
        "permutation of all examples; pass its data set or a Subset of it"
    )


def _declared_classes(dataset: Any, labels: np.ndarray) -> tuple[str, ...]:
    if labels.dtype.kind not in "iu" or labels.ndim != 1:
        return ()
    if _is_torch(dataset, "Subset"):
        return _declared_classes(dataset.dataset, labels)
    if (info := getattr(dataset, "dataset_info", None)) and info.supervised_keys:
        return tuple(getattr(info.features[info.supervised_keys[1]], "names", ()))
    # After a `target_transform`, the labels need no longer be places in `classes`.
    named = getattr(dataset, "target_transform", None) is None
    return tuple(map(str, getattr(dataset, "classes", ()))) if named else ()
