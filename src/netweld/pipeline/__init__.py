"""The order of the stages, one module per product. Each is imported only when used."""
