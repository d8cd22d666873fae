# For one GPU and the whole NASA set: 17 times the default's parameter count and 8 times its batch size. Not tuned.
# In float32, a batch needs about 2 GB at 32 px, 8 GB at 64 px and 32 GB at 128 px.
# If it does not fit in device memory, batch_parts splits it into microbatches.
widths: [128, 256, 384]
blocks: 3
patch: 2
batch_size: 256
steps: 100000
lr: 1e-3
warmup_steps: 1000
