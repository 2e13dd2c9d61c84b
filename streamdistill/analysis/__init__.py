"""Questions about a run that are answered without training it."""
