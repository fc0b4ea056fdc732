"""INT8 that keeps an accuracy budget."""
