"""Folds, gain, placebo, learning curves, effects and progressive certificates, for any learner."""
