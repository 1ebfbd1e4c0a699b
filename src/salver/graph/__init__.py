"""Questions about a graph: what an output needs, whether it has state, whether rows are independent."""
