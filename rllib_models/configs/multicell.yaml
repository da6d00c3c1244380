# 20 downlinks in 5 cells, on 4 channels.
steps: 120_000
eval_episodes: 100
env: {preset: multicell}
ppo: {num_envs: 32, rollout_slots: 25, entropy: 0.05}
