"""`farspan ask`: asks a server about packed files."""
