"""One module a command. Each imports the rest of srngen only when it runs, so that `--help` is instant."""
