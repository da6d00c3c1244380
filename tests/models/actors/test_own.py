"""A user's class as the actor's network: validation and inference."""

import re
from pathlib import Path

import pytest
import torch
from untrained import make_untrained_policy, make_untrained_run

from d2d_env import BatchedD2DEnv
from d2d_env.core.settings import SettingsError
from rllib_models import load_policy
from rllib_models.actors.actor import LOGIT_GAIN, Memory
from rllib_models.actors.own import CustomNetwork
from rllib_models.cli import main

ROOT = Path(__file__).parents[3]
[CONTRACT] = re.findall(r"```python\n(.*?)```", (ROOT / "docs/own-actor.md").read_text("utf-8"), re.DOTALL)
CELL = {"num_channels": 4, "num_pairs": 3, "max_cycles": 3}


def write_network_class(body):
    Path("mine.py").write_text(f"{CONTRACT}\nclass Mine(Net):\n    {body}\n")
    return "mine.py:Mine"


@pytest.fixture(autouse=True)
def _enter_tmp_path(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize("command", ["train", "sweep"])
@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("def forward(self, x): return x", "must return (decisions, channels, num_outputs)"),
        (
            "def forward(self, x): return self.layer(x).transpose(0, 1)",
            "must return (decisions, channels, num_outputs)",
        ),
        ("def forward(self, x): return self.layer(x), x", "not tuple"),
        ("def forward(self, x): return self.layer(x.mT)", "fails on an input of shape"),
        ("def forward(self, x): return self.layer(x).double()", "float32"),
        ("def forward(self, x): return self.layer(x).detach()", "no gradient"),
        ("def __init__(self, *sizes): super().__init__(*sizes); self.a = torch.nn.Buffer(torch.rand(1))", "buffer"),
        ("def __init__(self): pass", "must take (num_features, num_outputs)"),
        ("def __new__(cls, *sizes): return 3", "must be a torch.nn.Module"),
        ("state_size = 1.5", "positive integer"),
        ("state_size = 2", "fails on an input"),
        ("state_size = 2\n    def forward(self, x, state): return self.layer(x)", "must return (outputs, state)"),
        ("state_size = 2\n    def forward(self, x, state): return self.layer(x), state[0]", "channels, state_size)"),
        ("def", "cannot load"),
    ],
)
def test_invalid_class_is_refused_before_training(capsys, command, body, message):
    settings = f"actor.network={write_network_class(body)}", "env.num_channels=4", "env.num_pairs=2", "eval_episodes=1"
    assert main([command, "--out=run", "--set", *settings]) == 1
    assert message in capsys.readouterr().err
    assert not Path("run").exists()


STATEFUL = "state_size = 1\n    def forward(self, x, state): "
ZERO_GATE = "def __init__(self, *sizes): super().__init__(*sizes); self.gate = torch.nn.Parameter(torch.zeros(1))\n    "
MIXING_BODIES = {
    "mean": "def forward(self, x): return self.layer(x - x.mean(dim=0))",
    "weak and detached": "def forward(self, x): return self.layer(x + 0.01 * x.detach().amax(dim=0))",
    "next decision": "def forward(self, x): return self.layer(x + x.roll(-1, 0))",
    "pairs of a cell": "def forward(self, x): return self.layer(x + x.unflatten(0, (-1, 3)).flip(1).flatten(0, 1))",
    "last from first": "def forward(self, x): return self.layer(torch.cat([x[:-1], x[-1:] + x[:1]]))",
    "zero-initialised gate": ZERO_GATE + "def forward(self, x): return self.layer(x + self.gate * x.mean(dim=0))",
    "previous call": "last = 0\n    def forward(self, x): y, self.last = x + self.last, x.mean(); return self.layer(y)",
    "into the state": STATEFUL + "return self.layer(x), x[..., :1].cumsum(dim=0)",
    "from the state": STATEFUL + "return self.layer(x) + state.mean(dim=0), state",
}


@pytest.mark.parametrize("name", MIXING_BODIES)
def test_class_that_mixes_decisions_is_refused_before_training(capsys, name):
    settings = f"actor.network={write_network_class(MIXING_BODIES[name])}", "env.num_channels=4", "env.num_pairs=3"
    assert main(["train", "--out=run", "--set", *settings, "eval_episodes=1"]) == 1
    assert "mixes decisions" in " ".join(capsys.readouterr().err.split())
    assert not Path("run").exists()


def test_stored_run_whose_network_mixes_decisions_still_loads(tmp_path):
    network = write_network_class("def forward(self, x): return self.layer(x - x.mean(dim=0))")
    policy = load_policy(make_untrained_run(tmp_path / "run", network=network), allow_imports=True)
    env = policy.make_env()
    assert policy(env.reset(seed=0)[0]).keys() == set(env.agents)


@pytest.mark.parametrize("expression", ["x - x.mean(dim=1, keepdim=True)", "x + torch.randn_like(x)"])
def test_channel_mixing_and_noise_are_accepted_without_advancing_the_rng(expression):
    network = CustomNetwork(write_network_class(f"def forward(self, x): return self.layer({expression})"), 5, 2)
    torch.manual_seed(0)
    network(torch.zeros(1, 5, 9, 4))  # The shape check, which is the only call that may draw.
    expected = torch.get_rng_state()
    torch.manual_seed(0)
    network.validate_module(num_pairs=3, num_channels=4)
    network.check_independence(num_pairs=3, num_channels=4)
    assert torch.equal(torch.get_rng_state(), expected)


def test_module_receives_features_and_previous_state():
    body = "state_size = 1\n    def forward(self, x, state): return self.layer(x) + state, state + x[..., :1]"
    actor = make_untrained_policy(CELL, network=write_network_class(body)).actor
    env, memory = BatchedD2DEnv(2, mean_field=True, **CELL), Memory()
    obs, total = env.reset(0)[0], 0
    for slot in range(7):
        step = actor.step(torch.from_numpy(obs), memory)
        x = step.features[0].permute(1, 2, 0)
        total = total if slot % 3 else 0
        logits = LOGIT_GAIN * (actor.network.module.layer(x) + total)[..., 0]
        torch.testing.assert_close(step.inputs.flatten(0, 1)[:, :4], logits)
        obs, memory, total = env.step([[0, 40, 80]] * 2)[0], step.memory, total + x[..., :1]


def test_frozen_parameter_has_zero_gradient():
    body = "def __init__(self, *sizes): super().__init__(*sizes); self.layer.weight.requires_grad_(False)"
    actor = make_untrained_policy(CELL, network=write_network_class(body)).actor
    obs = torch.from_numpy(BatchedD2DEnv(2, mean_field=True, **CELL).reset(0)[0])
    assert [grad.any() for grad in torch.autograd.grad(actor(obs).sum(), [*actor.network.parameters()])] == [0, 1]


def test_dropout_stays_off():
    body = "def forward(self, x): return torch.dropout(self.layer(x), 0.5, self.training)"
    actor = make_untrained_policy(CELL, network=write_network_class(body)).actor.train()
    obs = torch.from_numpy(BatchedD2DEnv(2, mean_field=True, **CELL).reset(0)[0])
    assert torch.equal(actor(obs), actor(obs))


def test_loading_requires_allow_imports_and_omits_energy(capsys):
    make_untrained_run(Path("run"), CELL, network=write_network_class("open('ran', 'w').close()"))
    Path("ran").unlink()
    with pytest.raises(SettingsError, match="allow_imports=True"):
        load_policy("run")
    commands = "evaluate run", "render run", "export run --format=torch --out=a", "train --from=run", "sweep --from=run"
    for command in commands:
        assert main(command.split()) == 1
        assert "--allow-imports" in capsys.readouterr().err
    assert not Path("ran").exists()
    assert main(["evaluate", "run", "--episodes=1", "--allow-imports"]) == 0
    assert "your own network cannot be counted" in " ".join(capsys.readouterr().out.split())
    assert main(["export", "run", "--out=a", "--allow-imports"]) == 1
    assert "try --format torch" in capsys.readouterr().err
