"""A newcomer's slips get an error that names the cause."""

import numpy as np
import pytest

import graphrl
from graphrl import BuildError, SpecError, graph_fn, ops
from graphrl.cli import main
from graphrl.components import Huber, Loss
from graphrl.testing import ComponentTest
from tests.helpers import floats, make_agent


class Reduced(Loss, type=None):
    @graph_fn
    def __call__(self, error):
        return ops.mean(error * error)


class InNumpy(Loss, type=None):
    @graph_fn
    def __call__(self, error):
        return np.cosh(error)


class OfNumbers(Loss, type=None):
    @graph_fn
    def __call__(self, error):
        weight = ops.where(error > 0, 0.8, 0.2)
        return weight * error * error


class OfDoubles(Loss, type=None):
    @graph_fn
    def __call__(self, error):
        weight = ops.constant(np.ones(1))
        return weight * error * error


class Forward(Loss, type=None):
    def forward(self, error):
        return error


@pytest.mark.parametrize(
    ("kind", "message"),
    [
        (Reduced, "Reduced must give a loss for each error"),
        (InNumpy, "(?s)NumPy's cosh .* graphrl.ops.*return np.cosh"),
        (OfNumbers, "(?s)makes a float64 tensor.*line .*weight = ops.where"),
        (OfDoubles, "(?s)makes a float64 tensor.*line .*weight = ops.constant"),
        (Forward, "Forward needs a method __call__"),
    ],
)
def test_a_wrong_loss(kind, message):
    with pytest.raises(BuildError, match=message):
        make_agent("CartPole-v1", value={"penalty": kind()})


def test_a_class_in_place_of_a_component():
    with pytest.raises(TypeError, match=r"as in Huber\(\)"):
        ComponentTest(Huber, floats())


@pytest.mark.parametrize("function", [graphrl.train, graphrl.evaluate, graphrl.export])
def test_a_folder_in_place_of_an_agent(function):
    with pytest.raises(TypeError, match=r"Agent\.load"):
        function("runs/first", "CartPole-v1")


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"learning_rate": 0.1}, "optimizer.learning_rate"),
        ({"penalty": "huber"}, "value.penalty"),
        ({"value": {"penalty": "not_imported"}}, "--import"),
    ],
)
def test_a_spec_says_where_things_belong(fields, message):
    with pytest.raises(SpecError, match=message):
        make_agent("CartPole-v1", **fields)


def test_importing_a_missing_file(capsys):
    assert main(["list", "--import", "missing.py"]) == 1
    assert "no such file" in capsys.readouterr().err
