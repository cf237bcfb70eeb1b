"""A plan as people read it: figures, tables, advice and remedies."""
