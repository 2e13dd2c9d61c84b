"""Frozen teachers, and the targets that they give."""
