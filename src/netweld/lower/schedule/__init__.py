"""How each op is carried out: algorithm, register tile, cache blocking and tasks."""
