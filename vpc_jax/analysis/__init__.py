"""Where logits and features lie, and whether they drift."""
