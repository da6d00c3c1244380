# The default cell, with a wider network and for longer.
mean_field: true
steps: 3_200_000
actor: {hidden: [48]}
ppo: {minibatch_slots: 100, lr: 4e-3, collision_weight: 0.2}
