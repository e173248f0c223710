"""One small opener for each format, each giving `chunkpca.data.Data`."""
