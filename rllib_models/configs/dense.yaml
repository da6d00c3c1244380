# 100 pairs share 20 channels. Each sees its neighbours' reports, and the mean action of the 20 nearest.
mean_field: true
steps: 24_000
eval_episodes: 30
env: {access: sharing, observation: reports, num_pairs: 100, num_channels: 20, num_neighbors: 20}
ppo: {num_envs: 8, rollout_slots: 25, minibatch_slots: 20, gamma: 0.5}
