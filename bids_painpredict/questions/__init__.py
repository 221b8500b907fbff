"""What a group analysis is asked. Each question owns its tables, verdict, section and methods."""
