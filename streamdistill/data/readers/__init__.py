"""Reading documents from files, one module for each family of formats."""
