"""The student: its model, loss and export."""
