"""Records what each turn did to local files, and takes it back."""
