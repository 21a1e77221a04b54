import numpy as np
import pytest

from graphrl import Component, Variable, graph_fn, ops
from graphrl.components import Optimizer, Schedule, TargetSync
from graphrl.testing import ComponentTest
from tests.helpers import floats, linear


class Point(Component, type=None):
    def create_variables(self, x):
        self.matrix, self.vector = Variable((3, 2), 0.5), Variable((2,), -1.0)

    @graph_fn
    def __call__(self, x):
        y = x @ self.matrix.value + self.vector.value
        return ops.sum(y * y), None


class Descent(Component, type=None):
    optimizer: Optimizer
    point: Point = Point()

    @graph_fn
    def __call__(self, x):
        return self.optimizer.minimize(lambda: self.point(x), self.point)[0]


@pytest.mark.parametrize("clip", [None, 2.0])
@pytest.mark.parametrize(
    ("spec", "name", "options"),
    [
        ({"type": "adam"}, "Adam", {}),
        (
            {"type": "adam", "beta1": 0.5, "beta2": 0.9, "epsilon": 0.1},
            "Adam",
            {"betas": (0.5, 0.9), "eps": 0.1},
        ),
        ({"type": "rmsprop", "decay": 0.9, "epsilon": 0.1}, "RMSprop", {"alpha": 0.9, "eps": 0.1}),
        (
            {"type": "rmsprop", "centered": True, "momentum": 0.5},
            "RMSprop",
            {"centered": True, "momentum": 0.5},
        ),
        ({"type": "sgd"}, "SGD", {}),
        ({"type": "sgd", "momentum": 0.9}, "SGD", {"momentum": 0.9}),
        (
            {"type": "sgd", "momentum": 0.9, "nesterov": True},
            "SGD",
            {"momentum": 0.9, "nesterov": True},
        ),
    ],
)
def test_optimizers_match_torch_step_for_step(backend, spec, name, options, clip):
    torch = pytest.importorskip("torch")
    optimizer = spec | {"learning_rate": linear(0.02, 0.01, 20), "max_grad_norm": clip}
    test = ComponentTest(Descent(optimizer=optimizer), floats(3), backend=backend)
    matrix, vector = (
        torch.full((3, 2), 0.5, requires_grad=True),
        torch.full((2,), -1.0, requires_grad=True),
    )
    reference = getattr(torch.optim, name)([matrix, vector], **options)
    for step, x in enumerate(np.random.default_rng(0).normal(size=(20, 4, 3)).astype(np.float32)):
        test.executor.host.steps, reference.param_groups[0]["lr"] = step, 0.02 - 0.0005 * step
        test(x)
        reference.zero_grad()
        ((torch.tensor(x) @ matrix + vector) ** 2).sum().backward()
        torch.nn.utils.clip_grad_norm_([matrix, vector], clip or np.inf)
        reference.step()
        weights = test.get_weights()
        np.testing.assert_allclose(weights["point/matrix"], matrix.detach(), atol=5e-6)
        np.testing.assert_allclose(weights["point/vector"], vector.detach(), atol=5e-6)


@pytest.mark.parametrize(
    ("name", "halfway"), [("linear", 0.505), ("polynomial", 0.2575), ("exponential", 0.1)]
)
def test_schedules(name, halfway):
    schedule = Schedule.from_spec({"type": name, "start": 1, "end": 0.01, "steps": 100})
    assert [schedule.at(steps) for steps in (0, 50, 100, 999)] == pytest.approx(
        [1, halfway, 0.01, 0.01]
    )


class Follow(Component, type=None):
    sync: TargetSync
    online: Point = Point()
    target: Point = Point()

    @graph_fn
    def __call__(self, x):
        self.online(x), self.target(x)
        self.sync(self.online, self.target)


@pytest.mark.parametrize(
    ("fields", "expected"),
    [
        ({"every_updates": 3}, [-1, -1, 3, 3]),
        ({"rate": 0.25}, [0, 0.75, 1.3125, 1.734375]),
        ({"every_updates": 2, "rate": 0.5}, [-1, 1, 1, 2]),
    ],
)
def test_target_sync(backend, fields, expected):
    test = ComponentTest(Follow(sync=TargetSync(**fields)), floats(3), backend=backend)
    test.set_weights({"online/vector": [3, 3]})
    for value in expected:
        test(np.zeros((1, 3)))
        assert test.get_weights()["target/vector"].tolist() == [value, value]
