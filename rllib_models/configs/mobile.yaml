# Every device moves, at the scenario's speed of about 3 km/h.
mean_field: true
steps: 120_000
env: {mobility: true}
