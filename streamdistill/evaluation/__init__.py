"""Scoring encoders on downstream tasks."""
