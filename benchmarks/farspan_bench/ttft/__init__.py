"""`farspan bench ttft`: first token and decode speed by length, beside the plan."""
