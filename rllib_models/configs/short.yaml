# The paper's actor and plain PPO on the default cell, with a short budget, for comparing its algorithms.
steps: 64_000
eval_episodes: 100
actor: {event_driven: false, features: decibels}
ppo: {exact: false, entropy: 0.02, minibatch_slots: 100, gae_lambda: 0.8}
ac: {entropy: 0.02}
