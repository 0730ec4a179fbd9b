"""Makes up inputs on which a model runs, and which would show a fault."""
