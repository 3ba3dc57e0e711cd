"""Each format turns a file into a grid: headings, and blocks of rows."""
