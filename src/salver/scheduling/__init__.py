"""Where and when a request runs. It goes from `scheduler`, through `job_queue` on an `executor`, to `batcher`."""
