"""Scenario files, and batched collision geometry for simulators."""
