"""Config files, profiles and trust."""
