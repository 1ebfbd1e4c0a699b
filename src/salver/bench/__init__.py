"""`salver bench`: a server's throughput against its latency, as its callers see them."""
