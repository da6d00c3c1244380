# For --address: a long run of the default cell on 8 runners.
mean_field: true
steps: 4_000_000
num_env_runners: 8
checkpoint_s: 60
