"""Python sources of (x, y) pairs: PyTorch data sets and loaders, TFDS, lists and generators."""

import hashlib
import sys
import zlib
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from densenet_jax.data.dataset import Inputs, Stream
from densenet_jax.data.examples import Examples, RawDataset, Request
from densenet_jax.data.precision import FEWEST_SAMPLED, has_more_digits, needs_float64
from densenet_jax.data.readers.arrays import (
    LAYOUT_SETTINGS,
    convert_values,
    describe_layout,
    infer_format,
    is_tensor,
    move_channels_last,
    to_numpy,
)
from densenet_jax.errors import UserError

# So many examples are read a second time, to see whether the source has random transforms. That
# almost surely finds one which changes only one example in a hundred.
SECOND_READS = 1_000
MAX_HELD_BYTES = 16 << 30


@dataclass(eq=False)
class Pairs(Stream):
    """A stream that asks its source anew for every example, so random transforms stay random."""

    source: "_IndexedSource | _IterableSource"
    positions: np.ndarray  # Which of the source's examples this stream holds.
    checksums: np.ndarray  # One for each of the source's examples.
    example: np.ndarray  # Any one input, in the shape and type that the stream gives.
    varies: bool

    def __post_init__(self) -> None:
        self.shape, self.dtype = (len(self.positions), *self.example.shape), self.example.dtype

    def read(self, indices: np.ndarray, seeds: np.ndarray | None = None) -> np.ndarray:
        """Ask the source for examples. It uses its own random generators, so `seeds` is ignored."""
        positions, rows = np.unique(self.positions[indices], return_inverse=True)
        batch = np.empty((len(positions), *self.shape[1:]), self.dtype)
        for row, position in enumerate(positions.tolist()):
            batch[row] = self.source.read_input(position)
        return batch[rows]

    def __getitem__(self, indices: np.ndarray) -> Self:
        return replace(self, positions=self.positions[indices])

    def fingerprint(self) -> bytes:
        """Digest the examples' checksums, or only their positions if their values are random."""
        content = self.positions if self.varies else self.checksums[self.positions]
        return hashlib.sha256(repr(self.shape).encode() + content.tobytes()).digest()


class _Converter:
    """Converts a source's items to raw inputs and labels, and checks that they are all alike."""

    def __init__(self, source: Any, origin: str, request: Request) -> None:
        self.origin, self._request = origin, request
        self._keys = getattr(getattr(source, "dataset_info", None), "supervised_keys", None)
        self._first: np.ndarray | None = None
        self.notes: tuple[str, ...] = ()

    def unpack(self, item: Any) -> tuple[Any, Any]:
        """Take an item apart.

        Args:
            item: A pair, or a dictionary as TFDS gives them.

        Returns:
            Its x and y.
        """
        if isinstance(item, dict):
            item = [item[key] for key in self._keys or ("image", "label") if key in item]
        if not isinstance(item, tuple | list) or len(item) != 2:
            raise UserError(
                f"{self.origin} must be an (x, y) tuple of arrays, or give (x, y) pairs"
            )
        return item[0], item[1]

    def __call__(self, item: Any, row: int) -> tuple[np.ndarray, np.ndarray]:
        x, y = self.unpack(item)
        place = f"{self.origin}, row {row}"
        if hasattr(x, "getbands"):  # It is a PIL image, so Pillow has been imported already.
            from densenet_jax.data.readers.pictures.decoding import decode

            x = np.atleast_3d(np.asarray(decode(x)))
        given = to_numpy(x, place)
        batch = move_channels_last(given[None], place, self._request, is_tensor(x))
        # The example is copied, since a source may fill the same buffer again.
        example = np.array(convert_values(batch, self.origin, row)[0], order="C")
        if has_more_digits(example.dtype):
            example = example.astype(np.float64, copy=False)
        if self._first is None:
            self._first = example
            self.notes = describe_layout(given.shape, example.shape, self._request)
        if (example.shape, example.dtype.kind) != (self._first.shape, self._first.dtype.kind):
            raise UserError(
                f"{place} is {example.dtype} {example.shape} but the first example is "
                f"{self._first.dtype} {self._first.shape}; make the source resize them alike"
            )
        return example, np.array(to_numpy(y, place))


class _IndexedSource:
    """A source with random access. A DataLoader's data set is read through its `collate_fn`."""

    def __init__(self, source: Any, convert: _Converter) -> None:
        self._convert, self._items = convert, source
        self._loader = source if _is_torch(source, "DataLoader") else None
        self._order = (
            range(len(source)) if self._loader is None else _list_sampled_positions(source)
        )

    def __len__(self) -> int:
        return len(self._order)

    def __getitem__(self, position: int) -> tuple[np.ndarray, np.ndarray]:
        if self._loader is None:
            return self._convert(self._items[position], position)
        item = self._loader.dataset[int(self._order[position])]
        if self._loader.batch_sampler is None:
            return self._convert(self._loader.collate_fn(item), position)
        x, y = self._convert.unpack(self._loader.collate_fn([item]))
        return self._convert((x[0], y[0]), position)

    def read_input(self, position: int) -> np.ndarray:
        """Read one input.

        Args:
            position: The example's place in the source.

        Returns:
            The raw input [*spatial, channels].
        """
        return self[position][0]


class _IterableSource:
    """A source that can only be iterated. One pass is held in memory until an example repeats."""

    def __init__(self, source: Any, convert: _Converter) -> None:
        self._source, self._convert = source, convert
        self.inputs, self.labels = self.run_through()
        self._used = np.zeros(len(self.inputs), bool)

    def run_through(self) -> tuple[list[np.ndarray], np.ndarray]:
        """Iterate over the whole source once.

        Returns:
            The raw inputs, and the labels [examples, ...].
        """
        inputs: list[np.ndarray] = []
        labels = []
        for row, item in enumerate(self._iterate_examples()):
            example, label = self._convert(item, row)
            if (row + 1) * (example.nbytes + 512) > MAX_HELD_BYTES:
                raise UserError(
                    f"{self._convert.origin} gives over {MAX_HELD_BYTES >> 30} GiB; "
                    "remove any repeat(), or give a source that can be indexed"
                )
            inputs.append(example)
            labels.append(label)
        return inputs, to_numpy(labels, f"the y of {self._convert.origin}")

    def _iterate_examples(self) -> Iterator[tuple[Any, Any]]:
        """Yield one example at a time, also from a source that gives batches."""
        batched = True
        for index, item in enumerate(self._source):
            x, y = self._convert.unpack(item)
            if index == 0:
                batched = np.ndim(x) > 1 and np.shape(y)[:1] == np.shape(x)[:1]
            yield from zip(x, y, strict=True) if batched else [(x, y)]

    def read_input(self, position: int) -> np.ndarray:
        """Read one input, from a new pass if this pass's has been used already.

        Args:
            position: The example's place in the source.

        Returns:
            The raw input [*spatial, channels].
        """
        if self._used[position]:
            self.renew(*self.run_through())
        self._used[position] = True
        return self.inputs[position]

    def renew(self, inputs: list[np.ndarray], labels: np.ndarray) -> None:
        """Hold a new pass in place of the last one.

        Args:
            inputs: Its raw inputs.
            labels: Its labels, which must be the last pass's, in the same order.
        """
        if not np.array_equal(labels, self.labels):
            raise UserError(
                f"{self._convert.origin} has random transforms and changes its order or targets; "
                "remove its shuffle, since training shuffles anyway"
            )
        self.inputs, self._used[:] = inputs, False


def read_pairs(source: Any, origin: str, request: Request) -> RawDataset:
    """Read a Python source of (x, y) pairs. docs/data.md says how each kind is treated.

    Args:
        source: A data set, a DataLoader, or any iterable of pairs or of batches.
        origin: What messages call it.
        request: How to read it.

    Returns:
        Its examples, as the split "train".
    """
    dataset = source.dataset if _is_torch(source, "DataLoader") else source
    convert = _Converter(dataset, origin, request)
    indexed = hasattr(dataset, "__getitem__") and hasattr(dataset, "__len__")
    if isinstance(dataset, dict) or not (indexed or hasattr(dataset, "__iter__")):
        raise UserError(f"{origin} is a {type(source).__name__}; give one split's (x, y) pairs")
    if (
        indexed
        and not isinstance(source, list | tuple)
        and not _is_torch(dataset, "IterableDataset")
    ):
        inputs, labels = _read_indexed(_IndexedSource(source, convert), origin)
    else:
        inputs, labels = _read_iterable(source, convert)
    examples = Examples(origin, inputs, labels, _find_declared_classes(dataset, labels))
    format = infer_format(inputs, request)
    return RawDataset({"train": examples}, format, notes=convert.notes, obeys=LAYOUT_SETTINGS)


def _read_indexed(source: _IndexedSource, origin: str) -> tuple[Inputs, np.ndarray]:
    """Read every label, and return a stream of the inputs with the labels."""
    if not len(source):
        raise UserError(f"{origin} holds no examples")
    positions = np.arange(len(source))
    checksums, labels = np.empty(len(source), np.uint32), []
    sample, stride = [], -(-len(source) // FEWEST_SAMPLED)
    for position in positions.tolist():
        example, label = source[position]
        checksums[position] = _compute_checksum(example)
        if position % stride == 0:
            sample.append(example)
        labels.append(label)
    varies = False
    for position in np.linspace(0, len(source) - 1, SECOND_READS, dtype=int).tolist():
        example, label = source[position]
        if label.tobytes() != labels[position].tobytes():
            raise UserError(f"{origin}, row {position} changes its target; keep targets fixed")
        if varies := _compute_checksum(example) != checksums[position]:
            break
    stream = Pairs(source, positions, checksums, _choose_example(sample), bool(varies))
    return stream, to_numpy(labels, f"the y of {origin}")


def _read_iterable(source: Any, convert: _Converter) -> tuple[Inputs, np.ndarray]:
    """Return the inputs and labels: an array if the passes agree, and else a stream."""
    passes = _IterableSource(source, convert)
    if not passes.inputs:
        raise UserError(f"{convert.origin} holds no examples")
    checksums = _compute_checksums(passes.inputs)
    repeats = (
        0 if isinstance(source, Iterator | list | tuple) else -(-SECOND_READS // len(checksums))
    )
    for _ in range(repeats):
        inputs, labels = passes.run_through()
        if inputs and not np.array_equal(np.sort(_compute_checksums(inputs)), np.sort(checksums)):
            passes.renew(inputs, labels)
            example = _choose_example(inputs[:FEWEST_SAMPLED])
            return Pairs(passes, np.arange(len(inputs)), checksums, example, True), labels
    if isinstance(source, Iterator):
        convert.notes += (f"{convert.origin} runs only once, so every epoch sees the same values",)
    return np.stack(passes.inputs), passes.labels


def _compute_checksums(inputs: list[np.ndarray]) -> np.ndarray:
    return np.array([_compute_checksum(example) for example in inputs], np.uint32)


def _compute_checksum(example: np.ndarray) -> int:
    return zlib.crc32((example.astype(np.float32) if example.dtype == float else example).data)


def _choose_example(sample: list[np.ndarray]) -> np.ndarray:
    """Return one of some inputs, as float32 unless they need float64 by channel or by column."""
    if sample[0].dtype != float:
        return sample[0]
    values = np.stack(sample)
    wide = needs_float64(values) or (values.shape[2:] == (1,) and needs_float64(values[..., 0]))
    return sample[0] if wide else sample[0].astype(np.float32)


def _is_torch(value: Any, class_name: str) -> bool:
    """Tell an instance of a class in `torch.utils.data`, without importing PyTorch."""
    module = sys.modules.get("torch.utils.data")
    return module is not None and isinstance(value, getattr(module, class_name))


def _list_sampled_positions(loader: Any) -> Any:
    """Return the positions in a DataLoader's data set that it draws from."""
    sampler = getattr(loader.batch_sampler, "sampler", loader.batch_sampler or loader.sampler)
    if _is_torch(sampler, "SubsetRandomSampler"):
        return sampler.indices
    if _is_torch(sampler, "SequentialSampler") or _is_torch(sampler, "RandomSampler"):
        return range(len(sampler.data_source))
    raise UserError(
        f"a DataLoader's {type(sampler).__name__} cannot be followed, since each epoch is a "
        "permutation of all examples; pass its data set or a Subset of it"
    )


def _find_declared_classes(dataset: Any, labels: np.ndarray) -> tuple[str, ...]:
    """Return the class names that a PyTorch or TFDS data set has for its integer labels, if any."""
    if labels.dtype.kind not in "iu" or labels.ndim != 1:
        return ()
    if _is_torch(dataset, "Subset"):
        return _find_declared_classes(dataset.dataset, labels)
    if (info := getattr(dataset, "dataset_info", None)) and info.supervised_keys:
        return tuple(getattr(info.features[info.supervised_keys[1]], "names", ()))
    # After a `target_transform`, the labels need no longer be places in `classes`.
    named = getattr(dataset, "target_transform", None) is None
    return tuple(map(str, getattr(dataset, "classes", ()))) if named else ()
