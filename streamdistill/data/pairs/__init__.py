"""From parallel text to packed rows."""
