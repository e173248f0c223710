"""Products and factorisations of one block."""
