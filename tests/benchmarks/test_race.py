"""The race gives the peer the same precision as ours, and its best batch."""

import pytest

from benchmarks.batches import climb_to_fastest, list_batches


@pytest.mark.parametrize("start", [1, 16, 512])
@pytest.mark.parametrize("best", [1, 32, 512])
def test_the_search_reaches_the_fastest_batch_from_either_side(start, best):
    assert climb_to_fastest(list_batches(1000), start, lambda batch: -abs(batch - best)) == best


def test_the_search_compiles_no_more_than_the_neighbours_of_a_good_start():
    tried = set()
    assert climb_to_fastest(list_batches(1024), 16, lambda batch: tried.add(batch) or 1.0) == 16
    assert tried == {8, 16, 32}


@pytest.mark.parametrize(("precision", "rounds"), [("float32", False), ("tf32", True)])
def test_the_peers_products_and_convolutions_both_follow_the_precision(precision, rounds):
    backends = pytest.importorskip("torch").backends
    from benchmarks.peer import set_precision

    for backend in backends.cudnn, backends.cuda.matmul:
        backend.allow_tf32 = not rounds  # Only a GPU reads these.
    set_precision(precision)
    assert (backends.cudnn.allow_tf32, backends.cuda.matmul.allow_tf32) == (rounds, rounds)
