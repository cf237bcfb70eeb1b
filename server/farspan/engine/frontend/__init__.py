"""In the API server: the seam, rendering, the wrapper of the engine client, and summaries."""
