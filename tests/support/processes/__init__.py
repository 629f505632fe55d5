"""Running Evalwright as a process of its own."""
