"""What agents and graders need from the machine: files, processes, secrets and templates."""
