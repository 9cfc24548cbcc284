"""The command line: a file for each command, and the parsing and drawing that they share."""
