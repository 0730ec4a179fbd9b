"""What happens to ops after the walk: fusion, chains, reuse and linking."""
