"""Batched decoding on stock transformers models. Knows token ids and taps, and no method."""
