"""Fits a conversation of any length into a window. Imports no engine."""
