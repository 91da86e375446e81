"""The option table, the web routes, and a file for each command."""
