"""One subcommand a file. `wgrt NAME` calls the function NAME of the module NAME; its SETTINGS, if any, go to Typer."""
