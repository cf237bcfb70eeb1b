"""A platform that runs vLLM's GPU wheel on a CPU, with torch in place of compiled operators."""
