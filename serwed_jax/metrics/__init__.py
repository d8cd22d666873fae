"""Metrics on frames that need no run: scorecard checks, near-copy detection, stratification and bootstrapping."""
