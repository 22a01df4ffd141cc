"""The command, pipeline files and the HTML report."""
