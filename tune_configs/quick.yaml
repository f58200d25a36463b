# The default: three UAVs learn the FF-PPO paper's mission in minutes on a laptop, in worlds that vary.
kind: ffppo
scenario: three-gaps
reward: {berth: -3, crowding: -4, flight_level: -0.5, centring: 3}
variation: {sky: 0.6, dusk: 0.75, terrain: 1}
network:
  parallax: 3
  critic: team
ppo:
  lr: 1.5e-3
  entropy_weight: 0.003
compute:
  worlds: 64
  threads: 2
  overlap: true
evaluation:
  candidates: 4
stop:
  env_steps: 300000
