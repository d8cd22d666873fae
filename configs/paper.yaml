# The method of Yakout et al. (arXiv 2603.06782). docs/paper.md explains each difference from the paper.
# Prepare the data with --view 16 --size 16.
network: context_unet
widths: [64]

conditions: contexts
wind_jitter: 0

scaler: pixel
clip: training
rotation: twins
warp_share: 0
order: epochs

noise: stored
noise_levels: grid
loss: noise

optimiser: adam
batch_size: 64
epochs: 120
lr: 1e-4
warmup_steps: 0
adam_beta2: 0.999
weight_decay: 0
clip_norm: null
ema_decay: 0.995
ema_warmup: false

checkpoint_epochs: 4
keep: all
validate_on: raw

sampler: ddpm
guidance: 1
start: white
