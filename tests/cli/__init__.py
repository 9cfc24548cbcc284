"""The command as an administrator meets it: terminals, shells, privileges and mistakes."""
