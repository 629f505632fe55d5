"""What agents and graders need from the machine: files, processes, secrets and templates.

| Subject                            | Modules                                                       |
|------------------------------------|---------------------------------------------------------------|
| The project and its files          | `project`, `source_files`, `checkout`, `contents`, `outputs`  |
| Running the project's code         | `programs`, `processes`, `workers/`, `time_limits`, `pauses`  |
| Leaving nothing behind             | `resources`, `folders`, `cleanup`, `cleanup_main`             |
| Starting quickly                   | `start_up`                                                    |
| What a caller may do and see       | `trust`, `secrets`                                            |
| Languages that specs are given in  | `templates`, `json_paths`                                     |
| A trial's own folder               | `workspaces/`, which imports the others and never the reverse |

Harbor packages carry this package, so it may use only the libraries that they install.
"""
