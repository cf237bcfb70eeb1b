"""How long prefill and decode take, and what that costs."""
