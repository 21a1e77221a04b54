import networkx
import numpy as np
import pytest

from graphrl import BuildError, Component, Variable, graph_fn, ops
from graphrl.components import Dense, Sequential
from graphrl.spaces import Dict, Discrete, Ranked, Tuple
from graphrl.testing import ComponentTest
from tests.helpers import f32, floats, make_agent


class Mismatch(Component, type=None):
    def create_variables(self, inputs):
        self.kernel = Variable((5, 2))

    @graph_fn
    def __call__(self, inputs):
        return inputs @ self.kernel.value


def test_a_build_error_names_the_path_the_spaces_and_the_line():
    with pytest.raises(BuildError) as caught:
        make_agent("CartPole-v1", "tensorflow", network=[Dense(units=3), Mismatch()])
    message = str(caught.value)
    assert message.startswith("online/network/1.__call__ (Mismatch) cannot take float32[B, 3]")
    assert f"{__file__}, line" in message
    assert message.endswith("return inputs @ self.kernel.value")


def test_a_shared_component_has_one_set_of_variables():
    layer = Dense(units=2)
    test = ComponentTest(Sequential(layers=[layer, layer]), floats(2))
    assert list(test.get_weights()) == ["0/kernel", "0/bias"]
    test.set_weights({"0/kernel": 3 * np.eye(2)})
    np.testing.assert_array_equal(test([[1, 2]]), [[9, 18]])
    np.testing.assert_array_equal(test.gradients([[1, 2]])["0/bias"], [4, 4])


def test_a_shared_component_that_meets_another_space_names_both():
    layer = Dense(units=2)
    with pytest.raises(BuildError, match=r"(?s)float32\[B, 2\].*first called with float32\[B, 3\]"):
        ComponentTest(Sequential(layers=[layer, layer]), floats(3))


def test_a_clone_has_variables_of_its_own():
    layer = Dense(units=2)
    weights = ComponentTest(Sequential(layers=[layer, layer.clone()]), floats(2)).get_weights()
    assert not np.array_equal(weights["0/kernel"], weights["1/kernel"])


def test_a_graph_function_runs_per_leaf_with_its_key():
    class AddKeyLength(Component, type=None):
        @graph_fn(per_leaf=True)
        def __call__(self, key, leaf):
            return leaf + len(key)

    test = ComponentTest(AddKeyLength(), Dict(a=floats(), deep=Tuple([Discrete(2)])))
    np.testing.assert_equal(
        test({"a": [1], "deep": ([1],)}), {"a": f32(2), "deep": (np.array([7]),)}
    )


def test_variables_are_made_from_spaces_without_their_ranks():
    test = ComponentTest(Dense(units=2), Ranked(floats(3), time=True))
    assert test.get_weights()["kernel"].shape == (3, 2)
    assert str(test.output_space) == "float32[B, T, 2]"


def test_the_dataflow_is_a_networkx_graph_with_spaces_on_its_edges():
    flow = ComponentTest(
        Sequential(layers=[Dense(units=5), Dense(units=2)]), floats(3)
    ).graph.dataflow
    assert isinstance(flow, networkx.DiGraph)
    assert str(flow.edges["0.__call__", "1.__call__"]["space"]) == "float32[B, 5]"
    assert networkx.has_path(flow, "__call__", "1.__call__")


class Misuse(Component, type=None):
    kind: str

    def create_variables(self, x):
        self.total = Variable(())

    @graph_fn
    def __call__(self, x):
        return {
            "stray": lambda: Dense(units=2)(x),
            "double": lambda: x * np.ones(2),
            "draw": lambda: ops.cond(
                x[0, 0] > 0, lambda: ops.random_normal((1,)), lambda: x[0, :1]
            ),
            "loop": lambda: ops.while_loop(lambda y: y[0, 0] > 0, lambda y: y[:1], x),
            "shape": lambda: self.total.assign(x),
        }[self.kind]()


@pytest.mark.parametrize(
    ("kind", "message"),
    [
        ("stray", "no component holds"),
        ("double", "float64"),
        ("draw", "inside ops.cond"),
        ("loop", "changes the shapes"),
        ("shape", "expected shape"),
    ],
)
def test_what_would_differ_between_backends_is_refused(kind, message):
    with pytest.raises(BuildError, match=message):
        ComponentTest(Misuse(kind=kind), floats(2))
