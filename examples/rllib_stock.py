"""RLlib's own sampler and PPO on the newer API stack, with the spiking actor as an RLModule."""

import torch
from scoring import parse_arguments, report_score

from d2d_env import MeanActionWrapper, d2d_v0
from rllib_models.training.cluster import ray_session

args = parse_arguments(__doc__)
with ray_session(address=None, num_workers=0):  # A private Ray on loopback. It must come before ray is imported.
    from ray.rllib.algorithms.ppo import PPOConfig
    from ray.rllib.core.rl_module.rl_module import RLModuleSpec
    from ray.rllib.env.wrappers.pettingzoo_env import ParallelPettingZooEnv
    from ray.tune import register_env

    from rllib_models.algorithms.rl_module import D2DModule

    register_env("d2d", lambda settings: ParallelPettingZooEnv(MeanActionWrapper(d2d_v0.parallel_env(**settings))))
    scenario = {"num_pairs": 10}
    algorithm = (
        PPOConfig()
        .environment("d2d", env_config=scenario)
        .env_runners(num_env_runners=0, num_envs_per_env_runner=8)
        .multi_agent(policies={"shared"}, policy_mapping_fn=lambda *args, **kwargs: "shared")
        .rl_module(rl_module_spec=RLModuleSpec(D2DModule, model_config={"env": scenario}))
        .training(train_batch_size_per_learner=800, minibatch_size=500, num_epochs=1, lr=5e-3, grad_clip=1)
        .training(gamma=0.5, lambda_=0.8, use_kl_loss=False, vf_clip_param=1e6, vf_loss_coeff=0.02)
        .debugging(seed=args.seed, log_level="ERROR")
        .build_algo()
    )
    for _ in range(8 if args.quick else 30):
        algorithm.train()
    actor = algorithm.get_module("shared").actor

with torch.no_grad():
    report_score(lambda obs: actor.distribution(actor(torch.from_numpy(obs))).sample().numpy(), args.quick)
