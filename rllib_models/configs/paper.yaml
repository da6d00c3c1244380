# Figure 3 of Ye et al.: one fixed cell, in which every pair learns online with a network of its own.
# Choose the algorithm with --algo, --actor and --mean-field.
steps: 5000
eval_episodes: 5
env: {preset: paper, num_channels: 30, num_pairs: 10, num_power_levels: 30}
actor:
  hidden: [32]
  spiking:
    {coding: probabilistic, surrogate: gaussian, encoder_neurons: 3, encoder_range: 1, encoder_sigma: 0.5, decoder_neurons: 4}
critic: {hidden: [32]}
ppo: {num_envs: 1, rollout_slots: 25, minibatch_slots: 25, gamma: 0.3, entropy: 0.02, anneal: false, lr: 1e-2, epochs: 3,
      gae_lambda: 0.8}
ac: {num_envs: 1, rollout_slots: 25, minibatch_slots: 25, gamma: 0.3, entropy: 0.02, anneal: false, lr: 1e-3, updates: 3,
     replay_slots: 500, critic_lr: 3e-3}
