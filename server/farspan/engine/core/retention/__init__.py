"""Keeps the prefixes that clients ask for in the cache, for as long as they ask."""
