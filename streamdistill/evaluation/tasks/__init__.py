"""For each kind of task: from examples to a model's inputs, and from its outputs to predictions."""
