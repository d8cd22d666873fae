"""The denoising networks. `model` binds one to its settings and to the spectrum of the data."""
