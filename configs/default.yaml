# Every setting, with its default. Other presets and users' files override only what they name.
# A run stores the value that each `auto` resolved to, and `serwed info RUN --json` shows it.

# Network
network: auto # `compact`; `components`, for smooth fields; or `context_unet`, the paper's. Auto: `components` for vector fields that 512 principal components reconstruct, if no size is set; else `compact`
widths: auto # Channels at each resolution. Auto: [96] up to 64 px, but [48] for frames of 24 to 32 px; [64, 96, 128] at 128 px. `components` takes one: 96, and `context_unet` one: 64
blocks: auto # Residual blocks at each resolution, in the encoder and the decoder; not for `context_unet`. Auto: 6 with one resolution, else 2; 4 for `components`
patch: auto # `compact`: side of the pixel patches that the first layer moves into channels. Auto: 2 from 16 px, and 4 above 32 px (from 32 px for clips)
shallow_blocks: auto # `compact`: this many first blocks are unconditional, and have their own output for `autoguidance`. Auto: a third of `blocks` with one resolution, else 0

# Conditions
conditions: auto # A list of columns; `contexts`, the paper's; or `auto`: wind, a clip's wind_change and the data's own labels
context_dropout: 0.1 # Probability that a training example's conditions are masked
wind_jitter: auto # Relative noise on the wind in training, so that a rare wind does not identify one storm. Auto: 0.08; 0 for wind fields
jitter_storms: auto # Where more storms than this reach a frame's wind, its jitter is reduced in proportion. `null`: never. Auto: 8

# Data
scaler: channel # `channel`: one mean and standard deviation per channel; `pixel`: per pixel; `minmax`: to -1..1
clip: limits # Samples are clipped to the sensor's `limits`, or to the range of the `training` frames
holdout_fraction: 0.1 # Fraction of the storms held out if `--holdout` is not given; at least 3 storms of 9 or more
rotation: random # `random`: a new multiple of 90 degrees at each draw; `twins`: one fixed rotated copy per frame; or `none`
warp_share: auto # Fraction of examples that are also rotated by any angle and stretched; the network is given the warp. Auto: 0.85; 0 for wind fields and `components`
warp_above: 0.3 # Examples at lower noise levels are never warped, so that fine texture is learned without interpolation
warp_strain: 0.15 # Largest relative zoom and stretch of a warp
order: balanced # `balanced`: weighted draws; `epochs`: each frame once per epoch, and the learning rate decays once per epoch
balance: 0.5 # 0 is uniform over frames; 1 is uniform over wind bins, and over the storms in a bin
max_repeats: 3 # Largest ratio of a frame's probability to the uniform one

# Noise
noise: fresh # `fresh`; `stored`, read from TensorStore; or `keyed`: the stored values, computed in the step
noise_seed: 0 # Seed of stored and keyed noise and of the twins, so that many runs can share a store
noise_levels: continuous # `continuous`, or `grid`: the `timesteps` levels, which fixed noise and `context_unet` always use
level_median: auto # Median of the log-logistic continuous levels, in units of the scaled image. Auto: 0.6 up to 32 px, 1.0 at 64, 1.7 at 128
level_spread: 0.9 # Scale of the logarithm of the continuous levels
timesteps: 500 # Number T of levels in the grid, which also defines the validation loss
beta_first: 1e-4 # Variance added at t = 1 in the grid's linear schedule
beta_last: 0.02 # Variance added at t = T
loss: whitened # `whitened`: the error relative to a Gaussian's at each noise level; `noise`: the paper's noise MSE; `teacher`: set by `distill`
whitening: 0.4 # For the whitened loss: 0 weights all pixels equally, 1 all frequencies

# Optimiser
optimiser: muon # `muon` for the blocks of `compact` and `components`, and Adam for the rest; or `adam` for all weights
batch_size: 32 # Examples per step, over all devices
steps: auto # Number of steps. Auto: 18,000, divided by the frames in a clip. `--steps` and `--minutes` replace this and `epochs`
epochs: null # Number of epochs, in place of `steps`
lr: auto # Peak learning rate, with linear warm-up and cosine decay. Auto: 8e-3; 2e-3 for `components`
lr_final_ratio: 0.01 # Final learning rate, as a fraction of `lr`
warmup_steps: 200 # Steps of warm-up; at most a tenth of the run
adam_beta2: 0.99 # Decay of Adam's second moment
weight_decay: 0.05 # Decoupled weight decay
clip_norm: 1.0 # Largest global norm of the gradient, or `null`
ema_decay: 0.999 # Decay of the exponential moving average (EMA) of the weights
ema_warmup: true # Start with a lower decay, so that the EMA forgets the initial weights
seed: 0 # Seed of the initial weights, the batches and fresh noise

# Checkpoints
checkpoints: 10 # Number of checkpoints, evenly spaced over the run
checkpoint_epochs: null # Epochs between checkpoints, in place of `checkpoints`
keep: best_and_last # Checkpoints to keep: `best_and_last`, `last` or `all`
validate_on: ema # Weights to validate: `ema` or `raw`
validation_draws: 2048 # Number of (held-out frame, noise level) pairs, fixed for the run

# Sampling
sampler: auto # `spectral`, `dpm` (DPM-Solver++ 2M), `ddim` or `ddpm`. Auto: `spectral`; `dpm` for the network `components`
sampler_steps: null # Network calls per sample; `null` is the sampler's default
guidance: 1.0 # Classifier-free guidance scale; 1 is none
autoguidance: auto # Extrapolates from the shallow output, at 0, past the full network's, at 1, which cancels part of their common error. Auto: 1.3, or 1.2 with 2x2 patches from 24 px on; 1 without a shallow output
start: spectrum # Initial noise: `spectrum` adds the data's spectrum; `white` is the paper's

# Physics
constraints: auto # Which of `mass_continuity`, `gradient_wind` and `radial_structure` guide sampling, or `none`. Auto: the first two, if the data has their channels
penalties: none # Which of those constraints are penalised in training
penalty_weight: 1.0 # Weight of the penalties in the loss

# Execution
precision: auto # `float32` or `bfloat16`. Auto: bfloat16 on a TPU and on Ampere or later
parallel: jit # `jit` or `pmap`
steps_a_dispatch: auto # Steps per compiled call. Auto: 20 on an accelerator, 1 on a CPU
batch_parts: auto # Number of microbatches, which changes the result only by rounding. Auto: fits a CPU's cache or a GPU's memory
device_data_mb: 2000 # A dataset above this size, in MB, stays on the host and is streamed
tensorboard: false # Also write the log for TensorBoard
deterministic: true # On a GPU, one seed gives bit-identical weights; `false` allows other kernels in the training step
