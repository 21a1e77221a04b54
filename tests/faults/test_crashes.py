"""Whatever ends a run, its work is saved."""

import os
import signal
import subprocess
import sys
import time

import gymnasium
import pytest

import graphrl
from graphrl import Agent, Callback, DivergenceError, Evaluate
from graphrl.cli import main
from tests.helpers import Counter, assert_same_weights, dense, make_agent

SMALL = {"network": dense(4), "warmup_steps": 10}


class Failing(gymnasium.Wrapper):
    def __init__(self, steps, failure):
        super().__init__(gymnasium.make("CartPole-v1"))
        self.left, self.failure = steps, failure

    def step(self, action):
        self.left -= 1
        if self.left == -1:
            self.failure()
        return super().step(action)


def send(number):
    return lambda: os.kill(os.getpid(), number)


@pytest.fixture
def handled():
    """The signals that reached the user's own handlers."""
    seen, numbers = [], (signal.SIGTERM, signal.SIGHUP)
    earlier = [signal.signal(n, lambda number, _: seen.append(number)) for n in numbers]
    yield seen
    for number, handler in zip(numbers, earlier, strict=True):
        signal.signal(number, handler)


@pytest.mark.parametrize(
    ("failure", "raised"), [(lambda: 1 / 0, ZeroDivisionError), (sys.exit, SystemExit)]
)
@pytest.mark.parametrize("fields", [SMALL, {"type": "ppo", "rollout_steps": 32, "epochs": 1}])
def test_an_environment_that_fails_loses_no_step(tmp_path, capsys, failure, raised, fields):
    agent = make_agent(env := Failing(85, failure), **fields)
    with pytest.raises(raised):
        graphrl.train(agent, env, 200, out=tmp_path)
    assert "resuming starts new episodes" in capsys.readouterr().err
    assert_same_weights(saved := Agent.load(tmp_path), agent)
    assert (saved.steps, saved.updates) == (85, agent.updates)
    assert main(["evaluate", str(tmp_path), "--env", "CartPole-v1", "--episodes", "1"]) == 0
    assert "after 85 steps" in capsys.readouterr().out
    assert graphrl.train(saved, gymnasium.make("CartPole-v1"), 40, out=tmp_path).updates


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_a_run_that_diverges_saves_the_state_before(tmp_path):
    agent = make_agent("CartPole-v1", **SMALL, optimizer={"type": "sgd", "learning_rate": 1e15})
    with pytest.raises(DivergenceError):
        graphrl.train(agent, steps=500, out=tmp_path)
    assert Agent.load(tmp_path).steps == agent.steps > 10


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGHUP])
def test_a_signal_saves_and_reaches_the_users_handler(tmp_path, handled, number):
    env = Failing(30, send(number))
    with pytest.raises(SystemExit):
        graphrl.train(make_agent(env, **SMALL), env, 200, out=tmp_path)
    assert (Agent.load(tmp_path).steps, handled) == (31, [number])


def test_a_hang_up_under_nohup_stays_ignored(tmp_path, handled):
    signal.signal(signal.SIGHUP, signal.SIG_IGN)
    env = Failing(3, send(signal.SIGHUP))
    assert graphrl.train(make_agent(env), env, 9, out=tmp_path).steps == 9


@pytest.mark.parametrize("every_steps", [40, None])
def test_a_signal_does_not_wait_for_an_evaluation(tmp_path, handled, every_steps):
    judge = Failing(5, send(signal.SIGTERM))
    evaluation = Evaluate(judge, every_steps, episodes=50)
    with pytest.raises(SystemExit):
        graphrl.train(
            make_agent("CartPole-v1", **SMALL), None, 60, out=tmp_path, callbacks=[evaluation]
        )
    resumed, whole = Agent.load(tmp_path), make_agent("CartPole-v1", **SMALL)
    assert (judge.left, resumed.steps) == (-1, every_steps or 60)
    graphrl.train(resumed, steps=80 - resumed.steps)
    graphrl.train(whole, steps=80)
    assert_same_weights(resumed, whole)


def test_a_second_signal_acts_at_once_and_saves_no_half_step(tmp_path):
    class Twice(Callback):
        def on_episode_end(self, session, episode):
            for _ in range(2):
                signal.raise_signal(signal.SIGINT)

    with pytest.raises(KeyboardInterrupt):
        graphrl.train(make_agent(env := Counter(5)), env, 9, out=tmp_path, callbacks=[Twice()])
    assert Agent.load(tmp_path).steps == 0


def test_ctrl_c_saves_although_it_ends_the_environments_processes(tmp_path):
    code = """if True:
        import signal, gymnasium, graphrl
        signal.signal(signal.SIGINT, signal.default_int_handler)
        envs = gymnasium.make_vec("CartPole-v1", 2, "async")
        spec = {"type": "dqn", "warmup_steps": 10**6, "run": {"log_every_steps": 100}}
        graphrl.train(graphrl.Agent.from_spec(spec, envs, backend="numpy"), envs, 10**6, out="run")
    """
    options = {"cwd": tmp_path, "start_new_session": True, "stderr": subprocess.DEVNULL}
    with subprocess.Popen([sys.executable, "-c", code], **options) as process:
        metrics = tmp_path / "run/metrics.jsonl"
        while not (metrics.exists() and metrics.stat().st_size):
            assert process.poll() is None
            time.sleep(0.01)
        os.killpg(process.pid, signal.SIGINT)
    assert Agent.load(tmp_path / "run").steps >= 100
