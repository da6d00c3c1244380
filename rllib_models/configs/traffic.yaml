# Poisson traffic at half of what max-weight can carry. Delivery comes first, and the CUs' rates second.
mean_field: true
steps: 280_000
env:
  traffic: {model: poisson, packets_per_s: 4050, packet_bits: 12_000, deadline_s: 0.1}
  delivery_reward: 200
  delay_penalty: 100
ppo: {rival_weight: 0.9, fairness: 200}  # Pairs near the BS have only a few channels that serve them.
