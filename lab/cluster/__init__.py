"""The only code that imports Ray. It runs functions that it is handed."""
