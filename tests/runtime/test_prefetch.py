import pytest

from halocline.runtime.prefetch import load_batches


@pytest.mark.parametrize("ahead", [False, True])
def test_batches_keep_their_order_however_they_are_loaded(ahead):
    batches = [[1, 2], [], list(range(30))]
    assert list(load_batches(str, batches, ahead)) == [list(map(str, batch)) for batch in batches]
