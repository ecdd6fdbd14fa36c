"""What every layer runs on: kernels, cores, progress reports and the cache."""
