"""Writing requests and reading replies, over gRPC and over REST."""
