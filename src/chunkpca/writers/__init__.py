"""Results on disk: their schema, the one safe way to write them, and loading them again."""
