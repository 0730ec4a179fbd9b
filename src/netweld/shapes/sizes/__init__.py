"""The symbols of one model, and what is known about them."""
