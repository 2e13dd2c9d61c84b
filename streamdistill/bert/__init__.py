"""A faster forward pass over the weights of a stock BERT, for the student and for teachers of that architecture."""
