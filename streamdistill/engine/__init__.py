"""Launching, DeepSpeed and the training loop."""
