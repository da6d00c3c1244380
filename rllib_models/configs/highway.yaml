# 16 pairs of vehicles, each with one payload to deliver in 50 ms, on the channels of 4 CUs.
steps: 200_000
env: {preset: highway, delivery_reward: 30}
ppo: {num_envs: 32, rollout_slots: 50}
