# One actor for many scenarios. `d2d train --config general` trains the weights of builtin:general.
mean_field: true
steps: 2_000_000
ranges:
  bandwidth_hz: {log: [150e3, 25e6]}
  max_sinr_db: {uniform: [18, 62]}
  cell_radius_m: {log: [180, 1100]}
  max_power_dbm: {uniform: [15, 33]}
  cu_power_dbm: {uniform: [18, 30]}
  min_cu_sinr_db: {uniform: [-2, 10]}
  min_pair_sinr_db: {uniform: [-2, 10]}
  max_pair_distance_m: {log: [25, 100]}
  shadowing_db: {uniform: [4, 10]}
  num_channels: {log: [8, 36]}
  num_pairs: {log: [3, 32]}
  num_power_levels: {choice: [10, 30, 30]}
  speed_kmh: {log: [1.5, 35]}
  access: {choice: [collision, collision, collision, sharing]}
  observation: {choice: [local, local, reports]}  # Drawn again if it does not suit the access rule.
actor: {hidden: [48]}
num_env_runners: 0
ppo: {num_envs: 6, minibatch_slots: 100, lr: 4e-3, collision_weight: 0.15}
