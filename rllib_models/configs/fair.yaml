# A pair that has seldom been served earns a bonus for a success, in training.
mean_field: true
steps: 120_000
ppo: {fairness: 35}
