"""What every gRPC protocol shares."""
