"""Reading users' files, finding a program or a model by name, and writing result folders."""
