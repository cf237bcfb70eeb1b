"""`farspan bench needle`: hides facts in prose, and asks for them, by length and depth."""
