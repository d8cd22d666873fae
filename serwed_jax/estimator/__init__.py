"""The wind estimator, and the classic augmentation of its training frames."""
