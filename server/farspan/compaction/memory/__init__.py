"""The memory: what stands in the prompt for the turns that have left it.

`journal` turns messages into the entries of `record`, and `summary` adds the model's own.
`selection` chooses what fits, and `blocks` writes it out.
"""
