"""Users' data: validation, passes over blocks of rows, and the statistics that passes give."""
