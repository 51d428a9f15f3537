"""Reading users' files, finding a program by name, and writing result folders."""
