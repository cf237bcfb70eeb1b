"""Routes and middleware on vLLM's HTTP server."""
