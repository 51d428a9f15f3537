"""The playground: a local page that compiles `.rasp` text as it is typed, and steps through the weights."""
