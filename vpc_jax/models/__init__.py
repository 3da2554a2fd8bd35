"""Backbones (images → features), heads (features → outputs) and the classifier that joins them."""
