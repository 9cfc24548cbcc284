"""Lets `python -m fbreplay` run the command."""

from fbreplay.cli.main import main

main()
