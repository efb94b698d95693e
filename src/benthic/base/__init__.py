"""Small parts that everything else builds on. They use only the standard library."""
