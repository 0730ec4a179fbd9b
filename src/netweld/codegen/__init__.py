"""From kernel descriptions to object code, through LLVM."""
