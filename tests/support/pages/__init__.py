"""Opening the report and the viewer."""
