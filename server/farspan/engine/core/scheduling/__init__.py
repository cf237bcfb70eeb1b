"""Keeps each engine step short, and lets short prompts pass a long one."""
