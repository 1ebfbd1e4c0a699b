"""Where and when a request runs: admission, the queue, batching and the threads."""
