"""Task data in the forms that it is published in."""
