"""Scoring encoders on downstream tasks, by the thesis's protocol."""
