"""Scenario checks that run before training."""
