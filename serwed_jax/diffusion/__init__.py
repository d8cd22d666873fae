"""Diffusion as pure functions. Throughout, noisy = image + noise_level * noise, in scaled units."""
