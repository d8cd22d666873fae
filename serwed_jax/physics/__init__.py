"""Cyclone structure statistics, physical constraints and a storm simulator."""
