"""What a user asks to minimise: the objective, its positions and its bounds."""
