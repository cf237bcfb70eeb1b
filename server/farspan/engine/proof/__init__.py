"""The start-up proof: farspan's attention against stock, on the user's own device and model."""
