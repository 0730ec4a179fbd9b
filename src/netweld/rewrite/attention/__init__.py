"""The parts of the attention matcher, whose rules are in `families/attention.py`."""
