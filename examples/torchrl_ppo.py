"""TorchRL's PPO loss on its PettingZoo wrapper. The agents pair_0, pair_1, ... form the group "pair"."""

import torch
from channel_network import ChannelNetwork
from scoring import parse_arguments, report_score
from tensordict.nn import TensorDictModule
from torchrl.envs import PettingZooWrapper
from torchrl.modules import MLP, ProbabilisticActor
from torchrl.objectives import ClipPPOLoss
from torchrl.objectives.value import GAE

from d2d_env import MeanActionWrapper, d2d_v0


def main() -> None:
    args = parse_arguments(__doc__)
    torch.manual_seed(args.seed)
    cell = MeanActionWrapper(d2d_v0.parallel_env(max_cycles=20))  # Short episodes show more topologies.
    env = PettingZooWrapper(cell, categorical_actions=True)
    cell.reset(seed=args.seed)  # Later resets continue this seed's sequence.

    network, obs_key = ChannelNetwork(cell.unwrapped.scenario), ("pair", "observation")
    actor = ProbabilisticActor(
        TensorDictModule(network, [obs_key], [("pair", "logits")]),
        in_keys=[("pair", "logits")],
        out_keys=[env.action_key],
        distribution_class=torch.distributions.Categorical,
        default_interaction_type="random",
        return_log_prob=True,
    )
    critic = TensorDictModule(MLP(env.observation_spec[obs_key].shape[-1], 1, num_cells=[64]), [obs_key], ["value"])
    keys = {"reward": env.reward_key, "done": ("pair", "done"), "terminated": ("pair", "terminated"), "value": "value"}
    advantage = GAE(gamma=0.5, lmbda=0.8, value_network=critic)
    advantage.set_keys(**keys)
    loss = ClipPPOLoss(
        actor, critic, entropy_bonus=False, normalize_advantage=True, normalize_advantage_exclude_dims=(1,)
    )
    loss.set_keys(action=env.action_key, **keys)
    optimizer = torch.optim.Adam(loss.parameters(), lr=1e-2)

    for _ in range(3 if args.quick else 40):
        with torch.no_grad():
            batch = advantage(env.rollout(200, actor, break_when_any_done=False))
        for _ in range(2):
            for rows in torch.randperm(len(batch)).chunk(4):
                terms = loss(batch[rows])
                optimizer.zero_grad()
                (terms["loss_objective"] + terms["loss_critic"]).backward()
                optimizer.step()
    report_score(network.sample, args.quick)


if __name__ == "__main__":
    main()
