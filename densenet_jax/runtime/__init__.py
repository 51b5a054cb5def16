"""Where and how the work runs: devices, hosts, memory, compiled programs and signals."""
