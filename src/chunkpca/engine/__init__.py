"""Everything that knows Dask: cutting a matrix, building graphs and running them."""
