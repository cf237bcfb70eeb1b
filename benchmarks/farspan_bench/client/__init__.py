"""Sends requests to the server under test, times them, and reads its metrics."""
