"""The kinds of target: each owns its encoding, its metrics and its chance level."""
