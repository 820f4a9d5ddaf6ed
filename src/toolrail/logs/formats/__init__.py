"""Each format has `holds`, which knows its records, and `read`, which makes a row of one."""
