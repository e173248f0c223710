"""The result store: its schema, its one safe writer and its reader."""
