"""The training tasks of the generator, denoising and distillation, and the commands that run them."""
