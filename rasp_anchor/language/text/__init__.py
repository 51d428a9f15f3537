"""The `.rasp` text language of Weiss, Goldberg and Yahav, read into tracr expressions."""
