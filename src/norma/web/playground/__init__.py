"""The µNorman playground. Programs run on scripts alone, each in a process of its own."""
