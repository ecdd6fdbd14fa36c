"""Workers on other machines: Dask, and the job queues that start it."""
