"""Views of plain result records: terminal text, pages, figures and tables."""
