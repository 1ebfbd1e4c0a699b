"""A dense core on OpenVINO: which ops it takes, how they are converted, and running them."""
