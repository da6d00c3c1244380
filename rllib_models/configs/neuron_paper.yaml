# Tan et al. (2021): their env, network and optimiser. docs/neuron.md lists the departures.
algo: dqn
steps: 24000  # The paper's 4,000 are not enough for every seed.
env:
  preset: paper
network:
  hidden: [40, 40, 40, 40]
  dueling: false
dqn:  # The other settings follow from env.preset.
  lr: 0.001
  tau: 0.001
  warmup_steps: 50
  double_q: false
  grad_clip: null
evaluation:
  start_inh_rate_hz: 17.8
