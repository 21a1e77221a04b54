import json

import numpy as np
import pytest
from gymnasium.spaces import Text
from hypothesis import given
from hypothesis import strategies as st

from graphrl import BuildError, DataError, SpecError, spaces, tree
from graphrl.spaces import Box, Branches, Dict, Discrete, MultiDiscrete, Tuple
from graphrl.spaces.reading import Reader
from tests.helpers import action_spaces, observation_spaces


@given(observation_spaces)
def test_json_form_round_trips(space):
    assert spaces.from_json(json.loads(json.dumps(spaces.to_json(space), allow_nan=False))) == space


def test_a_bad_json_form_gives_its_path():
    with pytest.raises(SpecError, match=r"spaces.a.type: .*did you mean 'discrete'"):
        spaces.from_json({"type": "dict", "spaces": {"a": {"type": "discret", "n": 2}}})


@given(observation_spaces)
def test_samples_have_their_ranks_and_lie_in_the_space(space):
    values = spaces.sample(space, (2, 3), np.random.default_rng(0))
    for leaf, array in zip(spaces.leaves(space).values(), tree.leaves(values), strict=True):
        assert array.shape == (2, 3, *leaf.shape)
        assert leaf.contains(np.asarray(array[1, 2], leaf.dtype))


@given(action_spaces)
def test_actions_round_trip_through_branches(space):
    space.seed(0)
    branches, members = Branches(space), [space.sample() for _ in range(4)]
    indices = branches.encode(members)
    assert ((indices >= 0) & (indices < branches.sizes)).all()
    for member, decoded in zip(members, branches.decode(indices), strict=True):
        assert space.contains(decoded)
        np.testing.assert_equal(decoded, member)


def test_a_mask_may_be_flat_or_nested():
    branches = Branches(Dict(a=Discrete(2), b=Tuple([MultiDiscrete([1, 3])])))
    expected = [[0, 1, 0], [1, 0, 0], [1, 0, 1]]
    nested = {"b": ((np.array([1]), np.array([1, 0, 1])),), "a": [0, 1]}
    for mask in (nested, np.array([0, 1, 1, 1, 0, 1]), [False, True, True, True, False, True]):
        np.testing.assert_array_equal(branches.encode_mask(mask), expected)
    with pytest.raises(DataError, match="needs 6 flags"):
        branches.encode_mask([1, 1])


@pytest.mark.parametrize(
    ("space", "value", "message"),
    [
        (Box(0, 1, (2,)), [0.0], r"has shape \(1,\), but its space has \(2,\)"),
        (Box(0, 1, (2,)), [0, np.inf], "NaN or infinity"),
        (Box(0, 255, (1,), np.uint8), [0.5], "outside"),
        (Discrete(3, start=-1), 2, "outside"),
        (Discrete(3), "up", "outside"),
        (Dict(a=Dict(b=Discrete(2))), {"a": {}}, r"x\['a'\] has no entry 'b'"),
    ],
)
def test_values_that_do_not_fit_are_named(space, value, message):
    with pytest.raises(DataError, match=message):
        Reader(space, "x")([value])


def test_an_unsupported_space_is_named():
    with pytest.raises(BuildError, match=r"Text.* is not supported"):
        spaces.leaves(Dict(name=Text(3)))


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@given(st.floats(-9, 9), st.floats(-9, 9))
def test_box_actions_round_trip_and_stay_within_bounds(dtype, first, second):
    space = Box(np.array([0.1, -5], dtype), np.array([0.7, 10], dtype), dtype=dtype)
    branches, rows = Branches(space), np.array([[first, second]], np.float32)
    (action,) = branches.decode(rows)
    assert space.contains(action)
    np.testing.assert_allclose(action, [0.4, 2.5] + rows[0].clip(-1, 1) * [0.3, 7.5], atol=1e-5)
    np.testing.assert_allclose(branches.encode([action]), rows.clip(-1, 1), atol=1e-5)
