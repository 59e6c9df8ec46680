"""The sections of a report. Each turns some findings into words, tables and figures."""
