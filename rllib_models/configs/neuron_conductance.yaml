# Track a target rate with a conductance-based neuron whose excitation drifts. See docs/neuron.md.
algo: dqn
env:  # The other settings follow from the preset.
  preset: conductance
  observe_voltage: true
