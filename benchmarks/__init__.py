"""Models to race, and the scripts that measure netweld against its peers."""
