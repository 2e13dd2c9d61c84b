"""Reading parallel text as pairs of translations."""
