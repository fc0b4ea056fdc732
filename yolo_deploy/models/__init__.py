"""PyTorch reference networks, and the readers and writers of their checkpoints."""
