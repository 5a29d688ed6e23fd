"""An ensemble for every cell of a grid of settings."""
