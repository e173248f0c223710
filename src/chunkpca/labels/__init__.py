"""From labelled arrays to a matrix and back."""
