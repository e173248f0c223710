"""A differential fuzzer: random hard cases through chunkpca, checked against NumPy in float64."""
