"""Recipes, the training step, the loop, checkpoints and histories."""
