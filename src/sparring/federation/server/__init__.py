"""The server's side: asking clients, simulating them, and adding up their answers."""
