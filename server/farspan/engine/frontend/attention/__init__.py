"""Proves the workers' attention at start-up, and reads their counts."""
