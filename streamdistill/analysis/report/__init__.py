"""`report`: runs and evaluations on one self-contained page."""
