"""Cross-validated comparison of synthetic samples with cheap baselines, for estimators of the rare end."""
