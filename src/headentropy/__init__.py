"""Predict whether a language model's answer is correct from the spread of its attention heads."""
