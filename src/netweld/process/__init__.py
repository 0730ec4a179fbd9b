"""Living in a process: forks, signals, and other processes that work for this one."""
