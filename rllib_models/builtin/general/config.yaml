format_version: 3
algo: ppo
seed: 0
steps: 2000000
minutes: null
num_env_runners: 0
num_gpus: 0
checkpoint_s: 30.0
sample_timeout_s: 120.0
eval_episodes: 200
mean_field: true
env:
  preset: default
  num_channels: 30
  num_pairs: 10
  num_base_stations: 1
  downlink: false
  access: collision
  frequency_selective: false
  layout: cells
  cell_radius_m: 500.0
  square_side_m: 500.0
  road_length_m: 2000.0
  num_lanes: 3
  vehicles_per_km: 123.0
  min_bs_distance_m: 35.0
  min_pair_distance_m: 10.0
  max_pair_distance_m: 50.0
  positions: null
  tracks: null
  bs_position: null
  topology_seed: null
  slot_s: 0.01
  speed_kmh: 3.0
  mobility: false
  speed_spread: 0.5
  max_gap_s: null
  carrier_ghz: 2.0
  bs_pathloss: default
  d2d_pathloss: default
  min_link_distance_m: 3.0
  shadowing_db: 8.0
  d2d_shadowing_db: null
  shadowing_distance_m: 25.0
  bs_antenna_gain_db: 0.0
  cu_antenna_gain_db: 0.0
  pair_antenna_gain_db: 0.0
  direct_gain_db: 0.0
  gains: null
  fading: true
  traffic: null
  max_cycles: 100
  num_power_levels: 30
  power_levels: linear
  power_range_db: 30.0
  max_power_dbm: 30.0
  cu_power_dbm: 25.0
  bandwidth_hz: 10000000.0
  noise_dbm_per_hz: -174.0
  bs_noise_figure_db: 0.0
  pair_noise_figure_db: 0.0
  min_cu_sinr_db: 3.0
  min_pair_sinr_db: 3.0
  max_sinr_db: 30.0
  snr_gap_db: 0.0
  csi_error_db: 0.0
  csi_delay_slots: 0
  observation: local
  num_reports: 5
  reward: marginal
  collision_penalty: 5.0
  failure_penalty: 0.2
  delivery_reward: 10.0
  delay_penalty: 5.0
  action_mode: flat
  allow_silence: true
  num_neighbors: null
ranges:
  bandwidth_hz:
    uniform: null
    log:
    - 150000.0
    - 25000000.0
    choice: null
  max_sinr_db:
    uniform:
    - 18.0
    - 62.0
    log: null
    choice: null
  cell_radius_m:
    uniform: null
    log:
    - 180.0
    - 1100.0
    choice: null
  max_power_dbm:
    uniform:
    - 15.0
    - 33.0
    log: null
    choice: null
  cu_power_dbm:
    uniform:
    - 18.0
    - 30.0
    log: null
    choice: null
  min_cu_sinr_db:
    uniform:
    - -2.0
    - 10.0
    log: null
    choice: null
  min_pair_sinr_db:
    uniform:
    - -2.0
    - 10.0
    log: null
    choice: null
  max_pair_distance_m:
    uniform: null
    log:
    - 25.0
    - 100.0
    choice: null
  shadowing_db:
    uniform:
    - 4.0
    - 10.0
    log: null
    choice: null
  num_channels:
    uniform: null
    log:
    - 8.0
    - 36.0
    choice: null
  num_pairs:
    uniform: null
    log:
    - 3.0
    - 32.0
    choice: null
  num_power_levels:
    uniform: null
    log: null
    choice:
    - 10
    - 30
    - 30
  speed_kmh:
    uniform: null
    log:
    - 1.5
    - 35.0
    choice: null
  access:
    uniform: null
    log: null
    choice:
    - collision
    - collision
    - collision
    - sharing
  observation:
    uniform: null
    log: null
    choice:
    - local
    - local
    - reports
actor:
  kind: spiking
  event_driven: true
  network: null
  form: per_channel
  shared: true
  hidden:
  - 48
  features:
  - worth
  - over_held
  - regret
  - over_average
  - usual_over_held
  - usual_regret
  - level
  - loss_at_lowest
  - loss_at_highest
  - rate
  - cu_margin
  - cu_strength
  - cu_to_cap
  - bs_inr
  - mine
  - last_power
  - busy
  - load
  - unrest
  - newness
  - served
  - doubt
  - fleeting
  - access
  - home
  - usually_busy
  memory: true
  event:
    comparators: 15
    leaky_share: 1.0
  spiking:
    time_steps: 4
    coding: regular
    encoder_neurons: 4
    encoder_range: 1.5
    encoder_sigma: 0.7
    encoder_charge: 0.5
    decoder_neurons: 12
    current_decay: 0.5
    voltage_decay: 0.75
    threshold: 0.5
    surrogate: rectangular
    surrogate_width: 0.5
  spike_penalty: 0.0
critic:
  hidden:
  - 32
  - 32
ppo:
  num_envs: 6
  rollout_slots: 100
  minibatch_slots: 100
  gamma: null
  lr: 0.004
  entropy: 0.03
  anneal: true
  grad_clip: 1.0
  reward_scale: null
  epochs: 1
  gae_lambda: 0.5
  clip: 0.2
  value_weight: 0.5
  unroll_slots: 10
  exact: null
  collision_weight: 0.15
  rival_weight: 0.45
  fairness: 0.0
ac:
  num_envs: 16
  rollout_slots: 100
  minibatch_slots: 100
  gamma: null
  lr: 0.002
  entropy: 0.01
  anneal: true
  grad_clip: 1.0
  reward_scale: null
  updates: 16
  replay_slots: 8000
  tau: 0.02
  critic_lr: 0.01
