"""`farspan pack`: reads files and folders into one text."""
