"""Time, memory and error of chunkpca and its peers. Start with ``python -m benchmarks --help``."""
