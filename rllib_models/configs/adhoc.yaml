# 50 links on one channel, each on or off.
steps: 120_000
env: {preset: adhoc}
actor: {event: {comparators: 31}}
ppo: {num_envs: 32, rollout_slots: 25}
