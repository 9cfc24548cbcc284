"""What the PostgreSQL sink is made of: its connection, its types, its tables and its batches of rows."""
