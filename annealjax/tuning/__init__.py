"""Gradients with respect to hyperparameters, and searches that follow them."""
