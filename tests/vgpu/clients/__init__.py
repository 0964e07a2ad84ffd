"""Programs that use a GPU. Each reads a command of plain words on a line, and answers with a line of JSON."""
