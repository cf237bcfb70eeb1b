"""The stages that shorten a history: clear, compress and fold."""
