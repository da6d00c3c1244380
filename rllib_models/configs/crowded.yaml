# As many pairs as channels. Good channels are scarce, so the rival weight is higher and the collision weight lower.
mean_field: true
steps: 240_000
env: {num_pairs: 30}
ppo: {num_envs: 8, minibatch_slots: 20, entropy: 0.05, rival_weight: 0.55, collision_weight: 0.1}
