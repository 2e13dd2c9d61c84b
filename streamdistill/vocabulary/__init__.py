"""The teachers' vocabularies and their union."""
