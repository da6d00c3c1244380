# Few inputs, comparators and neurons, of which a quarter keep their voltage.
mean_field: true
steps: 120_000
actor:
  features: [utility, advantage_over_current, regret, level, cu_relative_snr, is_previous_channel, occupancy]
  hidden: [12]
  event: {comparators: 7, leaky_share: 0.25}
ppo: {lr: 8e-3}
