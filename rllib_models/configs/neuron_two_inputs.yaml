# Set both input rates of a conductance-based neuron, for a target rate and mean voltage. See docs/neuron.md.
algo: dqn
env:  # The other settings follow from the preset.
  preset: conductance_two_inputs
