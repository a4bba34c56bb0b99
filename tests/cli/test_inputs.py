import numpy as np
import pytest

from lissom.checking.guesses import random_feeds
from lissom.errors import InputError
from lissom.model import TensorInfo


def declared(name, dtype, *shape):
    return TensorInfo(name, np.dtype(dtype), shape)


def test_text_inputs_are_valid_indices_with_nothing_masked():
    names = "input_ids", "attention_mask", "token_type_ids"
    ids, mask, types = random_feeds([declared(name, "int64", "batch", "length") for name in names], {}).values()
    assert ids.shape == mask.shape == types.shape == (1, 128)
    assert 0 <= ids.min() < ids.max() < 10
    assert mask.all()
    assert not types.any()


@pytest.mark.parametrize("dtype", ["uint8", "int8", "bool", "float16", "float64", "uint32"])
def test_images_get_a_usual_size_and_their_own_dtype(dtype):
    (image,) = random_feeds([declared("x", dtype, "n", "channels", "h", "w")], {}).values()
    assert (image.shape, image.dtype) == ((1, 3, 224, 224), dtype)
    assert image.min() < image.max()


def test_open_sizes_follow_the_other_inputs():
    ids, mask = declared("ids", "int64", "b", "n"), declared("mask", "int64", "rows", "columns")
    made = random_feeds([ids, mask, declared("speaker", "int64", "b")], {"ids": np.zeros((3, 7), np.int64)})
    assert {name: array.shape for name, array in made.items()} == {"mask": (3, 7), "speaker": (3,)}
    assert random_feeds([declared("ids", "int64", 2, 9), mask], {})["mask"].shape == (2, 9)


def test_strings_are_digits():
    assert set(random_feeds([declared("text", object, 200)], {})["text"]) == set("0123456789")


def test_containers_must_be_given():
    with pytest.raises(InputError, match="-i"):
        random_feeds([TensorInfo("features", np.dtype(object), None)], {})
