"""What Norma needs from the operating system. Each module can be used alone."""
