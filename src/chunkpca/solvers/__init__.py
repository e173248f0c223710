"""One file for each way of finding the spectrum."""
