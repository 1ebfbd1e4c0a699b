"""The process and its machine: memory, child processes, threads and the cache folder."""
