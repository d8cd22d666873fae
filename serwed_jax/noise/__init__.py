"""Training noise: fresh, keyed by (image, t), or the same keyed values read from a store."""
