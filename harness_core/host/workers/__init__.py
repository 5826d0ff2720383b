"""The host's side of third-party plugins: starting, confining, calling and counting their worker processes."""
