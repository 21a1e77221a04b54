import cv2
import numpy as np
import pytest

from graphrl import BuildError, SpecError
from graphrl.components import GrayScale, Layer
from graphrl.components.layers.containers import split_at_memory
from graphrl.spaces import Box, Dict, Discrete, MultiDiscrete, Ranked
from graphrl.testing import ComponentTest
from tests.helpers import floats


def pixels(*shape):
    return Box(0, 255, shape, np.uint8)


def random_pixels(*shape):
    return np.random.default_rng(0).integers(256, size=shape, dtype=np.uint8)


def test_grayscale_check_values(backend):
    colours = [
        (255, 0, 0),
        (0, 255, 0),
        (0, 0, 255),
        (255, 255, 255),
        (228, 205, 35),
        (167, 46, 233),
        (12, 103, 118),
    ]
    gray = ComponentTest(GrayScale(), pixels(3), backend=backend)(colours)
    assert (gray.dtype, gray.tolist()) == (np.uint8, [76, 150, 29, 255, 193, 103, 77])


def test_grayscale_equals_opencv_on_all_colours(backend):
    colours = np.arange(2**24, dtype="<u4").view(np.uint8).reshape(4096, 4096, 4)[..., :3].copy()
    gray = ComponentTest(GrayScale(), pixels(4096, 3), backend=backend)(colours)
    assert np.array_equal(gray, cv2.cvtColor(colours, cv2.COLOR_RGB2GRAY))


@pytest.mark.parametrize("leading", [(), (5,), (5, 3)])
def test_grayscale_with_custom_weights_and_kept_rank(backend, leading):
    space = Ranked(pixels(1, 2), batch=len(leading) > 0, time=len(leading) > 1)
    test = ComponentTest(GrayScale(weights=[0.25, 0.75], keep_rank=True), space, backend=backend)
    gray = test(np.broadcast_to([10, 20], (*leading, 1, 2)))
    np.testing.assert_array_equal(gray, np.full((*leading, 1, 1), 18, np.uint8), strict=True)


def test_grayscale_of_floats_is_not_rounded(backend):
    assert ComponentTest(GrayScale(), floats(3), backend=backend)([[1, 2, 3]])[0] == pytest.approx(
        1.815
    )


def test_grayscale_refuses_what_does_not_fit():
    with pytest.raises(BuildError, match="3 weights for 4 channels"):
        ComponentTest(GrayScale(), pixels(8, 8, 4))
    with pytest.raises(SpecError, match="weights: should sum to 1"):
        GrayScale(weights=[1, 1, 1])


@pytest.mark.parametrize("size", [(84, 84), (105, 40), (220, 90)])
@pytest.mark.parametrize(
    ("method", "flag"), [("area", cv2.INTER_AREA), ("bilinear", cv2.INTER_LINEAR)]
)
def test_resize_gives_opencvs_result(backend, size, method, flag):
    images = random_pixels(2, 210, 160, 3)
    spec = {"type": "resize", "height": size[0], "width": size[1], "method": method}
    resized = ComponentTest(spec, pixels(210, 160, 3), backend=backend)(images)
    expected = np.array([cv2.resize(image, size[::-1], interpolation=flag) for image in images])
    assert resized.dtype == np.uint8
    assert np.abs(resized.astype(int) - expected).max() <= (0 if backend == "numpy" else 1)


@pytest.mark.parametrize(
    ("spec", "space", "given", "expected"),
    [
        (
            {"type": "crop", "top": 1, "left": 1, "height": 1, "width": 2},
            floats(2, 3),
            [[1, 2, 3], [4, 5, 6]],
            [[5, 6]],
        ),
        ({"type": "binarize", "threshold": 2}, pixels(3), [1, 2, 3], [False, False, True]),
        ({"type": "clip", "high": 2}, floats(3), [-3, 0.5, 3], [-1, 0.5, 2]),
        ({"type": "scale", "factor": 0.5, "offset": -1}, pixels(2), [0, 255], [-1, 126.5]),
        ({"type": "convert_type", "dtype": "uint8"}, floats(3), [-4, 1.7, 300], [0, 2, 255]),
        ({"type": "reshape", "shape": [2, -1]}, floats(4), [1, 2, 3, 4], [[1, 2], [3, 4]]),
        ({"type": "flatten"}, floats(2, 2), [[1, 2], [3, 4]], [1, 2, 3, 4]),
        ({"type": "transpose", "axes": [1, 0]}, floats(1, 2), [[1, 2]], [[1], [2]]),
        ({"type": "one_hot"}, Discrete(3, start=-1), -1, [1, 0, 0]),
        ({"type": "one_hot"}, MultiDiscrete([2, 3], start=[5, 0]), [6, 0], [0, 1, 1, 0, 0]),
    ],
)
def test_simple_preprocessors(backend, spec, space, given, expected):
    np.testing.assert_array_equal(ComponentTest(spec, space, backend=backend)([given]), [expected])


def test_concatenate_encodes_each_kind_of_leaf(backend):
    test = ComponentTest(
        {"type": "concatenate"}, Dict(a=pixels(1, 1), b=Discrete(2), c=floats()), backend=backend
    )
    np.testing.assert_allclose(
        test({"c": [7], "a": [[[51]]], "b": [1]}), [[0.2, 0, 1, 7]], rtol=1e-6
    )


def test_frame_stack_keeps_a_stack_for_each_row(backend):
    test = ComponentTest({"type": "frame_stack", "frames": 3}, floats(), backend=backend)
    stacks = [test([step, 10 * step]).tolist() for step in (1, 2, 3, 4)]
    assert stacks[0] == [[0, 0, 1], [0, 0, 10]]
    assert stacks[3] == [[2, 3, 4], [20, 30, 40]]


def test_standardize_tracks_all_that_was_collected(backend):
    data = np.random.default_rng(0).normal(100, [1, 5], size=(30, 4, 2))
    test = ComponentTest({"type": "standardize"}, floats(2), backend=backend, mode="collect")
    last = [test(rows) for rows in data][-1]
    np.testing.assert_allclose(last, (data[-1] - data.mean((0, 1))) / data.std((0, 1)), atol=1e-3)


@pytest.mark.parametrize(
    ("names", "before_memory"),
    [
        ("grayscale scale flatten", 1),
        ("scale frame_stack standardize", 2),
        ("standardize", 0),
        ("grayscale frame_stack", 2),
    ],
)
def test_widening_and_drifting_steps_come_after_the_memory(names, before_memory):
    layers = [
        Layer.from_spec({"type": name} | ({"factor": 2} if name == "scale" else {}))
        for name in names.split()
    ]
    assert split_at_memory(layers) == (layers[:before_memory], layers[before_memory:])
