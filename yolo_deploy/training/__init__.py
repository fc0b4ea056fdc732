"""The trainer: augmentation, target assignment, losses and the loop."""
